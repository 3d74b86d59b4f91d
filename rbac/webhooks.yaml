# What the fix for a blocking webhook needs, beside kuberemedy-reader. Bind it with a ClusterRoleBinding.
# Whoever has it can switch off every admission webhook.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-webhooks
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, create, update, delete]
  # It deletes only a NetworkPolicy that it made, to undo that.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, create, delete]
---
# To delete an APIService whose product is gone. `create` is for the undo.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-api-services
rules:
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get, create, delete]
