---
- name: See that the worker's certificate has expired
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Read its kubeconfig
      ansible.builtin.slurp:
        src: /etc/kubernetes/kubelet.conf
      register: kubeconfig
      no_log: true

    - name: Find the date in it
      ansible.builtin.assert:
        that: (kubeconfig.content | b64decode | kuberemedy.k8s.certificate_expiry)[0].days_left < 0
