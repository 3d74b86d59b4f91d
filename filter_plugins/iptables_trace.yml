---
DOCUMENTATION:
  name: iptables_trace
  short_description: Say what the kernel would do with a packet
  version_added: 0.1.0
  description:
    - Follows the first packet of a new connection through every table on the way to a hook.
  options:
    _input:
      description:
        - The output of C(iptables-save), C(iptables -S), C(iptables -L), C(nft list ruleset) or C(ipset save).
        - Or a list of one host's outputs, or the result of M(kuberemedy.k8s.iptables_info).
      type: raw
      required: true
    chain:
      description: V(INPUT), V(FORWARD) or V(OUTPUT).
      type: str
      required: true
    proto:
      description: A name or a number.
      type: str
      required: true
    src:
      description: An address or a network.
      type: str
      required: true
    dst:
      description: An address or a network, before any DNAT.
      type: str
      required: true
    dport:
      description: A port, a range or a list. By default, all.
      type: raw
    sport:
      description: By default, an ephemeral port.
      type: raw
    in_interface:
      description: The interface that it arrives on.
      type: str
    out_interface:
      description: The interface that it leaves by.
      type: str
    local:
      description: The host's own addresses. The result of M(kuberemedy.k8s.iptables_info) brings them.
      type: list

EXAMPLES: |
  # iptables-save > node.rules
  - name: Require that the control plane reaches the kubelet
    ansible.builtin.assert:
      that: answer.verdict == 'accept'
      fail_msg: "{{ answer.verdict }}, by {{ answer.decided_by }}"
    vars:
      rules: "{{ lookup('ansible.builtin.file', 'node.rules') }}"
      answer: >-
        {{ rules | kuberemedy.k8s.iptables_trace(chain='INPUT', proto='tcp', dport=10250,
           src='10.22.76.11', dst='10.22.76.12', in_interface='eth0') }}

RETURN:
  _value:
    description:
      - As C(kuberemedy trace --json), with C(verdict), C(decided_by), C(path), C(parts) and C(assumptions).
    type: dict
