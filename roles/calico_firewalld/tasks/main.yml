---
- name: Mend the firewall, for Calico
  ansible.builtin.import_role:
    name: kuberemedy.k8s.firewall
