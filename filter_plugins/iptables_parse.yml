---
DOCUMENTATION:
  name: iptables_parse
  short_description: Read a ruleset into tables, chains and rules
  version_added: 0.1.0
  description:
    - Every form that iptables prints gives its rules in the syntax of C(iptables-save). Native rules keep nft's.
  options:
    _input:
      description:
        - The output of C(iptables-save), C(iptables -S), C(iptables -L), C(nft list ruleset) or C(ipset save).
        - Or a list of one host's outputs, or the result of M(kuberemedy.k8s.iptables_info).
      type: raw
      required: true

EXAMPLES: |
  # iptables-save > node.rules
  - name: Show the policy of INPUT
    ansible.builtin.debug:
      msg: "{{ (tables | selectattr('table', 'eq', 'filter') | first).chains.INPUT.policy }}"
    vars:
      tables: "{{ lookup('ansible.builtin.file', 'node.rules') | kuberemedy.k8s.iptables_parse }}"

RETURN:
  _value:
    description:
      - The tables, each with C(table), C(family), C(backend), C(nft_family) and C(chains).
      - A chain has C(policy) and C(rules).
      - A rule has C(position), C(rule), C(target), C(comments) and C(packets).
    type: list
