---
DOCUMENTATION:
  name: hook_findings
  short_description: Find the Helm hooks that will hang or block a retry
  version_added: 0.1.0
  description:
    - Gives what C(kuberemedy diagnose) would. It also takes the log of C(helm --debug).
  options:
    _input:
      description: Rendered manifests, as a text, an object, or a list of those.
      type: raw
      required: true
    helm_version:
      description: Such as C(3.19), in quotes.
      type: str
    namespace:
      description: Of the objects that name none.
      type: str

EXAMPLES: |
  # helm template shop charts/shop > shop.yaml
  - name: Refuse a chart whose hooks will hang
    ansible.builtin.assert:
      that: errors | length == 0
      fail_msg: "{{ errors | map(attribute='summary') }}"
    vars:
      manifests: "{{ lookup('ansible.builtin.file', 'shop.yaml') }}"
      errors: "{{ manifests | kuberemedy.k8s.hook_findings | selectattr('severity', 'eq', 'error') }}"

RETURN:
  _value:
    description: The findings. C(evidence) holds each one's timeline.
    type: list
