# What the hooks area needs beside kuberemedy-reader.
---
# Bind it with a ClusterRoleBinding. Helm records releases in Secrets, and RBAC cannot grant
# their names alone: whoever holds this role can read every Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-helm-reader
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims, secrets, serviceaccounts]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    verbs: [list]
---
# Bind it with a RoleBinding, in the release's namespace. `create` is for the undo.
# To remove leftover RBAC objects, use the account that installs the chart.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-helm-leftovers
rules:
  - apiGroups: [""]
    resources: [configmaps, pods, secrets, serviceaccounts, services]
    verbs: [get, create, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, create, delete]
---
# For webhook_exclusion. Bind it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-webhook-exclusion
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, update]
---
# To mark a pending release as failed. Bind it with a RoleBinding, in the release's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-helm-pending
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, update]
