---
DOCUMENTATION:
  name: certificate_expiry
  short_description: Say when the certificates in a PEM file or a kubeconfig expire
  version_added: 0.1.0
  description:
    - Of a kubeconfig, it reads the embedded client certificates and CAs. It returns no key.
  options:
    _input:
      description: The text of a PEM file or of a kubeconfig.
      type: str
      required: true

EXAMPLES: |
  - name: Refuse a kubeconfig that will stop working within a month
    ansible.builtin.assert:
      that: first.days_left > 30
      fail_msg: "{{ first.subject }} expires on {{ first.not_after }}"
    vars:
      first: "{{ lookup('ansible.builtin.file', 'admin.conf') | kuberemedy.k8s.certificate_expiry | first }}"

RETURN:
  _value:
    description:
      - The certificates. The one that expires first comes first.
      - Each has C(subject), C(names), C(is_ca), C(not_after) and C(days_left), which is negative after it has expired.
    type: list
