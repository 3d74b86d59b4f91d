# The entry names the container's port, 22. The controller looks for the Service's, 2222.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: door
  namespace: edge
spec:
  selector:
    matchLabels:
      app: door
  template:
    metadata:
      labels:
        app: door
    spec:
      containers:
      - name: controller
        image: registry.k8s.io/ingress-nginx/controller:v1.15.1
        args:
        - /nginx-ingress-controller
        - --tcp-services-configmap=$(POD_NAMESPACE)/streams
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
---
apiVersion: v1
kind: Service
metadata:
  name: door
  namespace: edge
spec:
  type: LoadBalancer
  selector:
    app: door
  ports:
  - name: https
    port: 443
  - name: stream
    port: 22
    targetPort: 22
    protocol: TCP
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: streams
  namespace: edge
data:
  '22': lab/shell:22
---
apiVersion: v1
kind: Service
metadata:
  name: shell
  namespace: lab
spec:
  selector:
    app: shell
  ports:
  - name: ssh
    port: 2222
    targetPort: 22
    protocol: TCP
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: shell-1
  namespace: lab
  labels:
    kubernetes.io/service-name: shell
addressType: IPv4
ports:
- name: ssh
  port: 22
  protocol: TCP
endpoints:
- addresses:
  - 198.51.100.7
  conditions:
    ready: true
