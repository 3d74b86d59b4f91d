---
argument_specs:
  main:
    short_description: Repair kubelets and container runtimes
    description:
      - Corrects the kubelet's flags and settings, turns CRI on, and starts stopped services.
      - It fails if the cluster does not work afterwards, whatever the cause.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_allow:
        description: The risky steps to permit, each as C(ID:SUBJECT).
        type: list
        elements: str
    examples: |
      - name: Repair kubelets and container runtimes
        hosts: kube_control_plane:kube_node
        become: true
        gather_facts: false
        roles:
          - kuberemedy.k8s.node
