---
DOCUMENTATION:
  name: hook_order
  short_description: List a phase's hooks in the order in which Helm makes them
  version_added: 0.1.0
  description:
    - The order is by weight, then name, then kind. Hooks that Helm drops are left out.
  options:
    _input:
      description: Rendered manifests, as a text, an object, or a list of those.
      type: raw
      required: true
    phase:
      description: Such as C(pre-install).
      type: str
      required: true
    helm_version:
      description: Such as C(3.19), in quotes.
      type: str

EXAMPLES: |
  # helm template shop charts/shop > shop.yaml
  - name: Show the order of the hooks before an install
    ansible.builtin.debug:
      msg: "{{ lookup('ansible.builtin.file', 'shop.yaml') | kuberemedy.k8s.hook_order(phase='pre-install') }}"

RETURN:
  _value:
    description: Each hook's C(kind), C(name) and C(weight).
    type: list
