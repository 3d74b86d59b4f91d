{{- $name := printf "%s-ingress-nginx" .Release.Name }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-controller
spec:
  selector:
    matchLabels: {app: door}
  template:
    metadata:
      labels: {app: door}
    spec:
      containers:
        - name: controller
          image: images.test/ingress-nginx/controller:v1.15.1
          args:
            - /nginx-ingress-controller
            {{- if .Values.tcp }}
            - --tcp-services-configmap=$(POD_NAMESPACE)/{{ $name }}-tcp
            {{- end }}
            - --ingress-class=nginx
            {{- range .Values.controller.extraArgs }}
            - {{ . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: https, containerPort: 443, protocol: TCP}
            {{- range $port, $_ := .Values.tcp }}
            - {name: {{ $port }}-tcp, containerPort: {{ $port }}, protocol: TCP}
            {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-controller
spec:
  type: LoadBalancer
  selector: {app: door}
  {{- with .Values.controller.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  ports:
    - {name: https, port: 443, protocol: TCP, targetPort: https}
    {{- range $port, $_ := .Values.tcp }}
    - {name: {{ $port }}-tcp, port: {{ $port }}, protocol: TCP, targetPort: {{ $port }}-tcp}
    {{- end }}
{{- with .Values.tcp }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-tcp
data: {{ toJson . }}
{{- end }}
