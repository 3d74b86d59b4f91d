---
DOCUMENTATION:
  name: firewalld_zone_of
  short_description: Name the firewalld zone that applies to a packet
  version_added: 0.1.0
  description:
    - A port that is opened in any other zone does nothing for that packet.
    - Zones are tried by their ingress priority, then sources before interfaces, then by name.
      The default zone takes the rest.
    - Sources in ipsets count. A source that is a MAC address is taken not to match.
  options:
    _input:
      description: The result of M(kuberemedy.k8s.firewalld_info).
      type: dict
      required: true
    source:
      description: The packet's source address. This or O(interface) is needed.
      type: str
    interface:
      description: The interface that it arrives on.
      type: str
    permanent:
      description: Go by the permanent configuration. Otherwise the daemon must be running.
      type: bool
      default: false

EXAMPLES: |
  - name: Read firewalld
    kuberemedy.k8s.firewalld_info:
    become: true
    register: firewalld

  - name: Open the kubelet's port, until the next reload, where the control plane's packets arrive
    ansible.builtin.command: firewall-cmd --zone={{ zone }} --add-port=10250/tcp
    vars:
      zone: "{{ firewalld | kuberemedy.k8s.firewalld_zone_of(source='10.22.76.11', interface='eth0') }}"
    become: true
    register: opened
    changed_when: "'ALREADY_ENABLED' not in opened.stderr"

RETURN:
  _value:
    description: The zone's name.
    type: str
