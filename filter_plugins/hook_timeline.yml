---
DOCUMENTATION:
  name: hook_timeline
  short_description: Step through a release's life under each version of Helm
  version_added: 0.1.0
  description:
    - Gives what C(kuberemedy timeline --json) would for one release.
  options:
    _input:
      description: Rendered manifests, as a text, an object, or a list of those.
      type: raw
      required: true
    namespace:
      description: Of the objects that name none.
      type: str

EXAMPLES: |
  # helm template shop charts/shop > shop.yaml
  - name: Require that the chart installs on Helm 4
    ansible.builtin.assert:
      that: install.outcome == 'ok'
      fail_msg: "{{ install.timeline }}"
    vars:
      manifests: "{{ lookup('ansible.builtin.file', 'shop.yaml') }}"
      install: "{{ (manifests | kuberemedy.k8s.hook_timeline)['install']['4'] }}"

RETURN:
  _value:
    description: By story and then by version, the C(outcome), what was C(left), and the C(timeline).
    type: dict
