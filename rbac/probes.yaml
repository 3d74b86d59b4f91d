# Optional roles for a deeper diagnosis. Without them, these checks are left out.
---
# For the last lines of a pod that crashes, and to try whether the API server can use the kubelets.
# Bind it for the cluster, or in chosen namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-logs
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# For the dry run that shows whether a webhook answers. RBAC cannot grant a dry run alone: whoever
# holds this role can really make these requests. So bind it with a RoleBinding, in `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-dry-runs
rules:
  - apiGroups: [""]
    resources: [configmaps, pods, secrets, services]
    verbs: [create]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [create]
  # For webhooks that check only updates. An object is sent back as it is.
  - apiGroups: [""]
    resources: [configmaps, pods, services]
    verbs: [get, update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, update]
