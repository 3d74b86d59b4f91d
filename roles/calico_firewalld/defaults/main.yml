---
kuberemedy_cni: calico # noqa: var-naming[no-role-prefix]
