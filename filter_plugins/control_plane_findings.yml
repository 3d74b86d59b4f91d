---
DOCUMENTATION:
  name: control_plane_findings
  short_description: Find what is wrong in the manifest of a control-plane component
  version_added: 0.1.0
  description:
    - Returns the findings of C(kuberemedy diagnose) for that file.
    - It checks the flags' names, the mounts and the probes. A flag that it does not know gives a finding with C(unchecked).
  options:
    _input:
      description: The static pod manifest of kube-apiserver, kube-scheduler or kube-controller-manager.
      type: raw
      required: true

EXAMPLES: |
  - name: Refuse a manifest with which the API server would not start
    ansible.builtin.assert:
      that: errors | length == 0
      fail_msg: "{{ errors | map(attribute='summary') }}"
    vars:
      manifest: "{{ lookup('ansible.builtin.file', 'kube-apiserver.yaml') }}"
      errors: "{{ manifest | kuberemedy.k8s.control_plane_findings | selectattr('severity', 'eq', 'error') }}"

RETURN:
  _value:
    description:
      - The findings, most urgent first.
      - Each has C(id), C(severity), C(subject), C(summary), C(evidence), C(remedy) and C(unchecked).
    type: list
