---
- name: See that Helm gets past the leftover
  hosts: control-a
  gather_facts: false
  tasks:
    - name: Make the hook anew, and wait for it, as no pod runs in this lab
      ansible.builtin.command: sh /run/helm install shop /run/shop --replace --timeout 2s
      changed_when: false
      register: retry
      failed_when: "'timed out waiting' not in retry.stderr"

    - name: Read the release's hooks
      ansible.builtin.command: sh /run/helm get hooks shop
      changed_when: false
      register: hooks

    - name: Find the cause with the filters
      ansible.builtin.assert:
        that:
          - (hooks.stdout | kuberemedy.k8s.hook_findings)[0].id == 'hooks.retry-blocked'
          - (hooks.stdout | kuberemedy.k8s.hook_order(phase='pre-install'))[0].name == 'migrate'
          - (hooks.stdout | kuberemedy.k8s.hook_timeline)['install']['4'].outcome == 'ok'
