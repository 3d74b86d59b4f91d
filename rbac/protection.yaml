# What the protection of objects needs beside kuberemedy-reader. Bind it with a ClusterRoleBinding.
#
# A dry run of a delete needs the right to delete: RBAC cannot grant the one without the other.
# So no role here grants it. Without it, the coverage table is the model's alone, and says so.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kuberemedy-protection
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [kuberemedy-protect-core]
    verbs: [get, update, delete]
