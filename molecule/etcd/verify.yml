---
- name: See that it is in the first member's cluster
  hosts: worker-b
  gather_facts: false
  tasks:
    - name: Read a key from before it joined
      ansible.builtin.uri:
        url: https://127.0.0.1:2379/v3/kv/range
        method: POST
        body_format: json
        body:
          key: "{{ 'written-before' | b64encode }}"
        ca_path: /etc/kubernetes/pki/etcd/ca.crt
        client_cert: /etc/kubernetes/pki/etcd/healthcheck-client.crt
        client_key: /etc/kubernetes/pki/etcd/healthcheck-client.key
      register: answer
      failed_when: answer.json.kvs[0].value | b64decode != 'still here'

- name: Find no error left
  ansible.builtin.import_playbook: kuberemedy.k8s.diagnose
  vars:
    kuberemedy_only: [etcd]
    kuberemedy_fail_on_error: true
