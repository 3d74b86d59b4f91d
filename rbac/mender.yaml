# What fix, apply and rollback need beside kuberemedy-reader. Bind each with a RoleBinding.
---
# In the namespace of the ingress controller or the Gateway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-ingress-controller
rules:
  # It deletes only a ConfigMap that it made, to undo that.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, update]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, update]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, update]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways]
    verbs: [get, update]
---
# In the backend's namespace. ingress-nginx does not need it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-ingress-routes
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [tcproutes, udproutes]
    verbs: [get, create, update, delete]
  - apiGroups: [traefik.io, traefik.containo.us]
    resources: [ingressroutetcps, ingressrouteudps]
    verbs: [get, create, update, delete]
