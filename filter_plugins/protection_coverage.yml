---
DOCUMENTATION:
  name: protection_coverage
  short_description: Tell which objects admission policies really protect from deletion
  version_added: 0.1.0
  description:
    - Gives the rows of the coverage table of C(kuberemedy diagnose), by the model alone.
  options:
    _input:
      description: Policies, and what surrounds them, as a text, an object, or a list of those.
      type: raw
      required: true
    as_cluster:
      description: Whether the input is a cluster's whole state, so that what it lacks does not exist.
      type: bool
      default: true
    protect:
      description: More objects that must be protected, each as C(KIND/NAMESPACE/NAME) or C(KIND/NAME).
      type: list
      elements: str
    core:
      description: Whether the 11 core objects must be protected too.
      type: bool
      default: false

EXAMPLES: |
  - name: Require that the policies in a file protect the shop
    ansible.builtin.assert:
      that: gaps | length == 0
      fail_msg: "{{ gaps | map(attribute='object') }}"
    vars:
      policies: "{{ lookup('ansible.builtin.file', 'policies.yaml') }}"
      rows: "{{ policies | kuberemedy.k8s.protection_coverage(protect=['Namespace/shop']) }}"
      gaps: "{{ rows | selectattr('protected_by', 'in', ['nothing', 'unknown']) }}"

RETURN:
  _value:
    description: Rows with C(object), C(protected_by), C(by_collection), C(dry_run) and C(why).
    type: list
