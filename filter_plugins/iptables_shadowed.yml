---
DOCUMENTATION:
  name: iptables_shadowed
  short_description: Find dead and partly shadowed rules
  version_added: 0.1.0
  description:
    - A dead rule is one that no packet can reach.
    - A rule is partly shadowed if an earlier rule with the other verdict names some of its ports or addresses.
    - Chains that Kubernetes, Docker or a network plugin own are left out.
  options:
    _input:
      description:
        - The output of C(iptables-save), C(iptables -S), C(iptables -L), C(nft list ruleset) or C(ipset save).
        - Or a list of one host's outputs, or the result of M(kuberemedy.k8s.iptables_info).
      type: raw
      required: true

EXAMPLES: |
  # iptables-save > node.rules
  - name: Require that no rule is dead
    ansible.builtin.assert:
      that: dead | length == 0
      fail_msg: "{{ dead | map(attribute='rule') }}"
    vars:
      rules: "{{ lookup('ansible.builtin.file', 'node.rules') }}"
      dead: "{{ rules | kuberemedy.k8s.iptables_shadowed | selectattr('dead') }}"

RETURN:
  _value:
    description:
      - The rules, each with C(table), C(chain), C(position), C(rule), C(dead) and C(shadowed_by).
    type: list
