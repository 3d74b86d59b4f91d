# A reconstruction: two Kyverno policies that are meant to protect 11 core objects, and the objects.
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: protect-system-namespaces
spec:
  validationFailureAction: Enforce
  background: false
  rules:
    - name: namespaces
      match:
        any:
          - resources:
              kinds: [Namespace]
              names: [kube-system, kube-public, kube-node-lease, default]
              operations: [DELETE]
      validate:
        message: System namespaces must not be deleted.
        deny: {}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: protect-core-resources
spec:
  validationFailureAction: Enforce
  background: false
  rules:
    - name: add-ons
      match:
        any:
          - resources:
              kinds: [Service]
              namespaces: [kube-system]
              names: [kube-dns, metrics-server]
              operations: [DELETE]
          - resources:
              kinds: [Deployment]
              namespaces: [kube-system]
              names: [coredns, metrics-server]
              operations: [DELETE]
      validate:
        message: Cluster add-ons must not be deleted.
        deny: {}
    - name: defaults
      match:
        any:
          - resources:
              kinds: [ServiceAccount]
              namespaces: [kube-system, default]
              names: [default]
              operations: [DELETE]
          - resources:
              kinds: [Service]
              namespaces: [default]
              names: [kubernetes]
              operations: [DELETE]
      validate:
        message: The cluster's own objects must not be deleted.
        deny: {}
---
apiVersion: v1
kind: Namespace
metadata: {name: default}
---
apiVersion: v1
kind: Namespace
metadata: {name: kube-node-lease}
---
apiVersion: v1
kind: Namespace
metadata: {name: kube-public}
---
apiVersion: v1
kind: Namespace
metadata: {name: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: default}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: kube-system}
---
apiVersion: v1
kind: Service
metadata: {name: kubernetes, namespace: default}
spec:
  ports: [{name: https, port: 443, targetPort: 6443}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  selector: {k8s-app: kube-dns}
  clusterIP: 10.96.0.10
  ports: [{port: 53}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: kube-dns}
  template:
    metadata:
      labels: {k8s-app: kube-dns}
    spec:
      containers: [{name: coredns, image: "coredns/coredns:v1.12.1"}]
---
apiVersion: v1
kind: Service
metadata: {name: metrics-server, namespace: kube-system}
spec:
  selector: {k8s-app: metrics-server}
  ports: [{port: 443}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metrics-server, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: metrics-server}
  template:
    metadata:
      labels: {k8s-app: metrics-server}
    spec:
      containers: [{name: metrics-server, image: "metrics-server/metrics-server:v0.8.0"}]
