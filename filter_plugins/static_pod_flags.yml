---
DOCUMENTATION:
  name: static_pod_flags
  short_description: Read the flags that a static pod's program gets
  version_added: 0.1.0
  description:
    - Follows C(command), C(args), the kubelet's variables and C(sh -c).
    - It fails on a manifest that the kubelet would refuse, and on a script that it cannot follow.
  options:
    _input:
      description: The text of a manifest, or of a mirror pod, in YAML or JSON.
      type: str
      required: true
    container:
      description: By default the only container, or the one that has the pod's name.
      type: str

EXAMPLES: |
  - name: Show where etcd keeps its data
    ansible.builtin.debug:
      msg: "{{ (lookup('ansible.builtin.file', 'etcd.yaml') | kuberemedy.k8s.static_pod_flags)['data-dir'] }}"

RETURN:
  _value:
    description:
      - Each flag's value as text, by its name without dashes.
      - A flag that stands alone is V(true). Of a repeated flag, the last value is given.
      - What the manifest cannot show is named in brackets, as in C(⟦status.hostIP⟧).
    type: dict
