# A made-up Kyverno 1.18 on one node, with synced certificates. Its policies and the objects that
# they name are in core-policies.yaml.
---
apiVersion: v1
kind: Namespace
metadata: {name: kyverno}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kyverno-admission-controller
  namespace: kyverno
  labels: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno, helm.sh/chart: kyverno-3.5.2}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 40%}
  selector:
    matchLabels: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno}
  template:
    metadata:
      labels: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno}
    spec:
      nodeSelector: {kubernetes.io/hostname: worker-a}
      containers:
      - name: controller
        image: images.test/kyverno/kyverno:v1.18.1
        args: [--metricsPort=8000, --generateValidatingAdmissionPolicy=true]
        ports:
        - {name: metrics, containerPort: 8000}
        - {name: https, containerPort: 9443}
        resources:
          limits: {cpu: 300m, memory: 384Mi}
          requests: {cpu: 100m, memory: 128Mi}
        env:
        - {name: INIT_CONFIG, value: kyverno}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kyverno-background-controller
  namespace: kyverno
  labels: {app.kubernetes.io/component: background-controller, app.kubernetes.io/part-of: kyverno, helm.sh/chart: kyverno-3.5.2}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 40%}
  selector:
    matchLabels: {app.kubernetes.io/component: background-controller, app.kubernetes.io/part-of: kyverno}
  template:
    metadata:
      labels: {app.kubernetes.io/component: background-controller, app.kubernetes.io/part-of: kyverno}
    spec:
      nodeSelector: {kubernetes.io/hostname: worker-a}
      containers:
      - name: controller
        image: images.test/kyverno/background-controller:v1.18.1
        args: [--metricsPort=8000]
        ports:
        - {name: metrics, containerPort: 8000}
        resources:
          limits: {cpu: 300m, memory: 384Mi}
          requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kyverno-cleanup-controller
  namespace: kyverno
  labels: {app.kubernetes.io/component: cleanup-controller, app.kubernetes.io/part-of: kyverno, helm.sh/chart: kyverno-3.5.2}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 40%}
  selector:
    matchLabels: {app.kubernetes.io/component: cleanup-controller, app.kubernetes.io/part-of: kyverno}
  template:
    metadata:
      labels: {app.kubernetes.io/component: cleanup-controller, app.kubernetes.io/part-of: kyverno}
    spec:
      nodeSelector: {kubernetes.io/hostname: worker-a}
      containers:
      - name: controller
        image: images.test/kyverno/cleanup-controller:v1.18.1
        args: [--metricsPort=8000]
        ports:
        - {name: metrics, containerPort: 8000}
        - {name: https, containerPort: 9443}
        resources:
          limits: {cpu: 300m, memory: 384Mi}
          requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kyverno-reports-controller
  namespace: kyverno
  labels: {app.kubernetes.io/component: reports-controller, app.kubernetes.io/part-of: kyverno, helm.sh/chart: kyverno-3.5.2}
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 40%}
  selector:
    matchLabels: {app.kubernetes.io/component: reports-controller, app.kubernetes.io/part-of: kyverno}
  template:
    metadata:
      labels: {app.kubernetes.io/component: reports-controller, app.kubernetes.io/part-of: kyverno}
    spec:
      nodeSelector: {kubernetes.io/hostname: worker-a}
      containers:
      - name: controller
        image: images.test/kyverno/reports-controller:v1.18.1
        args: [--metricsPort=8000]
        ports:
        - {name: metrics, containerPort: 8000}
        resources:
          limits: {cpu: 300m, memory: 384Mi}
          requests: {cpu: 100m, memory: 128Mi}
---
apiVersion: v1
kind: Service
metadata: {name: kyverno-svc, namespace: kyverno}
spec:
  selector: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno}
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kyverno-svc
  namespace: kyverno
  labels: {kubernetes.io/service-name: kyverno-svc}
addressType: IPv4
ports:
- {name: https, port: 9443}
endpoints:
- addresses: [192.168.1.10]
  conditions: {ready: true}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kubernetes
  namespace: default
  labels: {kubernetes.io/service-name: kubernetes}
addressType: IPv4
ports:
- {name: https, port: 6443}
endpoints:
- addresses: [10.22.76.11]
  conditions: {ready: true}
---
apiVersion: v1
kind: Service
metadata:
  name: kyverno-svc-metrics
  namespace: kyverno
  labels: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno}
spec:
  selector: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno}
  ports:
  - {name: metrics-port, port: 8000}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: kyverno, namespace: kyverno}
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: admission-controller, app.kubernetes.io/part-of: kyverno}
  endpoints:
  - {port: metrics-port}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: kyverno, namespace: kyverno}
spec:
  hard: {pods: '20', limits.cpu: '3', limits.memory: 4Gi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kyverno, namespace: kyverno}
data: {resourceFilters: '[Event,*,*] [*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*]'}
---
apiVersion: v1
kind: Secret
metadata: {name: kyverno-svc.kyverno.svc.kyverno-tls-ca, namespace: kyverno}
type: kubernetes.io/tls
data: {tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCNWFBREFnRUNBaFFEOEM3NTlVaFBoUUM3ZEYrTjhaeGorZ3hWYVRBS0JnZ3Foa2pPUFFRREFqQVUKTVJJd0VBWURWUVFEREFsaGRYUm9iM0pwZEhrd0lCY05Nall3T1RFMk1UZzBNVFE1V2hnUE1qQTRNVEE1TWpjeApPRFF4TkRsYU1CUXhFakFRQmdOVkJBTU1DV0YxZEdodmNtbDBlVEJaTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5CkF3RUhBMElBQk9NcXp6ZEpwU3BsQlpJME5JRHExSEswOVkvUDBDNXd3dUl1QktSZ1JoaG01TngySDRNQkh0YlEKOTl1bFR1QmE3Z2liNWU1UWFwa0JLa2JYUUdNVWhiNmpFekFSTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3Q2dZSQpLb1pJemowRUF3SURTQUF3UlFJZ2QzTXhGeERXcHppUlU4QSsvQzYvSWt4ZHF5ZE53VktrVFRkRzhtQzBaN2dDCklRQ3BnRm01NkpRdWttQ3o4Mmh4VXlxT3NmOStudlI0SC85VW9JS2p1NlVubEE9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==,
  tls.key: cGxhY2Vob2xkZXI=}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: kyverno-svc-ca, namespace: kyverno}
spec:
  refreshInterval: 1h
  target: {name: kyverno-svc.kyverno.svc.kyverno-tls-ca}
---
apiVersion: v1
kind: Secret
metadata: {name: kyverno-svc.kyverno.svc.kyverno-tls-pair, namespace: kyverno}
type: kubernetes.io/tls
data: {tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJiakNDQVJTZ0F3SUJBZ0lVRUFWRkVKODFaL1NTU3dTU0FURHVjSTQvQ2g4d0NnWUlLb1pJemowRUF3SXcKRkRFU01CQUdBMVVFQXd3SllYVjBhRzl5YVhSNU1DQVhEVEkyTURreE5qRTROREUwT1ZvWUR6SXdPREV3T1RJMwpNVGcwTVRRNVdqQWlNU0F3SGdZRFZRUUREQmRyZVhabGNtNXZMWE4yWXk1cmVYWmxjbTV2TG5OMll6QlpNQk1HCkJ5cUdTTTQ5QWdFR0NDcUdTTTQ5QXdFSEEwSUFCTFZEWE01cUlUNnNnSE1xcCtWRjhLUmNJL002TGJoMGxkaisKaGpqVWEwbG9zUy9aK1JnK3VmbHp1djJPajRsYmdPektqWk5OR3NyQ0UvRDhPMGNjb01tak5EQXlNQXdHQTFVZApFd0VCL3dRQ01BQXdJZ1lEVlIwUkJCc3dHWUlYYTNsMlpYSnVieTF6ZG1NdWEzbDJaWEp1Ynk1emRtTXdDZ1lJCktvWkl6ajBFQXdJRFNBQXdSUUlnTVlDTHBOOEZvc0RLTlRYOTl2L0N6bW9wbDJaeWwvNklsTllEY3k4eTJxQUMKSVFEdVcxMnBidUhPUmNUVGxweGhBQmd2SG9XYlhOcGFOZklVYnMySkVKTzdPZz09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K,
  tls.key: cGxhY2Vob2xkZXI=}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: kyverno-svc-pair, namespace: kyverno}
spec:
  refreshInterval: 1h
  target: {name: kyverno-svc.kyverno.svc.kyverno-tls-pair}
---
apiVersion: v1
kind: Secret
metadata: {name: kyverno-cleanup-controller.kyverno.svc.kyverno-tls-ca, namespace: kyverno}
type: kubernetes.io/tls
data: {tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQVENCNWFBREFnRUNBaFFVcWUrb3p5MWF0dHdZaGdkWmlYZWF6NDFZRERBS0JnZ3Foa2pPUFFRREFqQVUKTVJJd0VBWURWUVFEREFsaGRYUm9iM0pwZEhrd0lCY05Nall3T1RFMk1UZzBNVFE1V2hnUE1qQTRNVEE1TWpjeApPRFF4TkRsYU1CUXhFakFRQmdOVkJBTU1DV0YxZEdodmNtbDBlVEJaTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5CkF3RUhBMElBQk8yNndKRGJpQktOeFFDQWVia2FDcHhkS2k1b2VsU0pCaWQrbGZoaUNQSEFOK2ZRblZuek9ielEKYmJCSSs5MW9nZ0ZjZGZ6MW91VFZZMndRVUJjZEF1ZWpFekFSTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3Q2dZSQpLb1pJemowRUF3SURSd0F3UkFJZ01LaGN0L2dnbXlHNWRjdnpLWGRtYVNtb2pWcTdXck14UkZkZ2p0cUU5SFlDCklCNlpiS2UwcFZleUxPZGw3YUhOSTRLN05KUTF1RjZBdDlUbkNmcjBnOE01Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K,
  tls.key: cGxhY2Vob2xkZXI=}
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: kyverno-cleanup-controller-ca, namespace: kyverno}
spec:
  refreshInterval: 1h
  target: {name: kyverno-cleanup-controller.kyverno.svc.kyverno-tls-ca}
---
apiVersion: v1
kind: Secret
metadata:
  name: kyverno-cleanup-controller.kyverno.svc.kyverno-tls-pair
  namespace: kyverno
  labels: {cert.kyverno.io/managed-by: kyverno}
type: kubernetes.io/tls
data: {tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJqRENDQVRLZ0F3SUJBZ0lVTjhYd3ViY0t1d0pvZXdkSTQrVFg3a2JKWG40d0NnWUlLb1pJemowRUF3SXcKRkRFU01CQUdBMVVFQXd3SllYVjBhRzl5YVhSNU1DQVhEVEkyTURreE5qRTROREUwT1ZvWUR6SXdPREV3T1RJMwpNVGcwTVRRNVdqQXhNUzh3TFFZRFZRUUREQ1pyZVhabGNtNXZMV05zWldGdWRYQXRZMjl1ZEhKdmJHeGxjaTVyCmVYWmxjbTV2TG5OMll6QlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQUJNS1U0a3dsTHNMblp1QUIKRXZyMm9sTmtIa3NjRXNGSnJhUW5DMGVtR1Mybld4RDFkaGtScGpZRUhpeVFwTFYrdkJlM3F2Qm1KS2MyS0dYZgoxb0t6TGxTalF6QkJNQXdHQTFVZEV3RUIvd1FDTUFBd01RWURWUjBSQkNvd0tJSW1hM2wyWlhKdWJ5MWpiR1ZoCmJuVndMV052Ym5SeWIyeHNaWEl1YTNsMlpYSnVieTV6ZG1Nd0NnWUlLb1pJemowRUF3SURTQUF3UlFJZ2ZLYkoKWUZLbXZIbytoS2NYdWxHM2gyT0FEVk9keXhWVUpHUXhEZ1pOaWZjQ0lRRHg5SlpuSnlmZXdHMU9iZk82MXRicwo3cmdTeVRLaHFsOVFpaEVxV1JuUlRnPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=,
  tls.key: cGxhY2Vob2xkZXI=}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-ingress, namespace: kyverno}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: own-traffic, namespace: kyverno}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
  - from:
    - podSelector: {}
  egress:
  - to:
    - podSelector: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dns, namespace: kyverno}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
  - to:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
    ports:
    - {protocol: UDP, port: 53}
    - {protocol: TCP, port: 53}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: api-server, namespace: kyverno}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
  - ports:
    - {port: 443}
  - to:
    - ipBlock: {cidr: 10.22.76.0/24}
    ports:
    - {port: 6443}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: webhook, namespace: kyverno}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
  - ports:
    - {port: 9443}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: prometheus, namespace: kyverno}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
  - from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
    ports:
    - {port: 8000}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: prometheus, namespace: monitoring}
spec:
  selector:
    matchLabels: {app: prometheus}
  template:
    metadata:
      labels: {app: prometheus}
    spec:
      containers:
      - {name: main, image: 'images.test/prometheus:3'}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kyverno-resource-validating-webhook-cfg
  labels: {webhook.kyverno.io/managed-by: kyverno}
webhooks:
- name: validate.kyverno.svc-fail
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  failurePolicy: Fail
  clientConfig:
    service: {namespace: kyverno, name: kyverno-svc, path: /validate/fail}
    caBundle: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCNWFBREFnRUNBaFFEOEM3NTlVaFBoUUM3ZEYrTjhaeGorZ3hWYVRBS0JnZ3Foa2pPUFFRREFqQVUKTVJJd0VBWURWUVFEREFsaGRYUm9iM0pwZEhrd0lCY05Nall3T1RFMk1UZzBNVFE1V2hnUE1qQTRNVEE1TWpjeApPRFF4TkRsYU1CUXhFakFRQmdOVkJBTU1DV0YxZEdodmNtbDBlVEJaTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5CkF3RUhBMElBQk9NcXp6ZEpwU3BsQlpJME5JRHExSEswOVkvUDBDNXd3dUl1QktSZ1JoaG01TngySDRNQkh0YlEKOTl1bFR1QmE3Z2liNWU1UWFwa0JLa2JYUUdNVWhiNmpFekFSTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3Q2dZSQpLb1pJemowRUF3SURTQUF3UlFJZ2QzTXhGeERXcHppUlU4QSsvQzYvSWt4ZHF5ZE53VktrVFRkRzhtQzBaN2dDCklRQ3BnRm01NkpRdWttQ3o4Mmh4VXlxT3NmOStudlI0SC85VW9JS2p1NlVubEE9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, kyverno]
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    operations: [DELETE]
    resources: [namespaces, serviceaccounts, services]
  - apiGroups: [apps]
    apiVersions: [v1]
    operations: [DELETE]
    resources: [deployments]
