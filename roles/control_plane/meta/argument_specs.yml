---
argument_specs:
  main:
    short_description: Repair the control plane
    description:
      - Corrects flags, mounts, probes and --etcd-servers, and moves stray manifests away.
      - It fails if the cluster does not work afterwards, whatever the cause.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_allow:
        description: The risky steps to permit, each as C(ID:SUBJECT).
        type: list
        elements: str
    examples: |
      - name: Repair the control plane
        hosts: kube_control_plane:kube_node
        become: true
        gather_facts: false
        roles:
          - kuberemedy.k8s.control_plane
