---
DOCUMENTATION:
  name: admission_findings
  short_description: Find webhooks that can wedge a cluster, and Kyverno's faults
  version_added: 0.1.0
  description:
    - Gives what C(kuberemedy diagnose --only admission) would.
  options:
    _input:
      description: Manifests, as a text, an object, or a list of those.
      type: raw
      required: true
    as_cluster:
      description: Whether what is not in the input does not exist.
      type: bool
      default: false

EXAMPLES: |
  # helm template gate charts/gate > gate.yaml
  - name: Refuse a chart whose webhook gates its own pods
    ansible.builtin.assert:
      that: found | length == 0
      fail_msg: "{{ found | map(attribute='summary') }}"
    vars:
      manifests: "{{ lookup('ansible.builtin.file', 'gate.yaml') }}"
      ids: [admission.webhook-gates-itself, admission.webhook-deadlock]
      found: "{{ manifests | kuberemedy.k8s.admission_findings | selectattr('id', 'in', ids) }}"

RETURN:
  _value:
    description: The findings, the most urgent first.
    type: list
