---
argument_specs:
  main:
    short_description: Repair the network settings of the nodes
    description:
      - Tries the paths between nodes, pods, Services and DNS with real packets.
      - Corrects the sysctls, modules, offload and C(resolvConf) that make one fail.
      - It fails if a path still fails afterwards, whatever the cause.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_allow:
        description: The risky steps to permit, each as C(ID:SUBJECT).
        type: list
        elements: str
      kuberemedy_probe_network:
        description: With false, no packet is sent, and only the settings are checked.
        type: bool
    examples: |
      - name: Repair the network settings of the nodes
        hosts: kube_control_plane:kube_node
        become: true
        gather_facts: false
        roles:
          - kuberemedy.k8s.network
