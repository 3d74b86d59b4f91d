---
- name: Converge, through the control-plane node
  hosts: kube_control_plane
  gather_facts: false
  roles:
    - role: kuberemedy.k8s.protect_core
    - role: kuberemedy.k8s.admission
      kuberemedy_allow: ["admission.webhook-down:ValidatingWebhookConfiguration/gate"]
