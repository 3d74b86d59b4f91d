---
argument_specs:
  main:
    short_description: Repair etcd without risking its data
    description:
      - Corrects flags, moves stray manifests away, and joins members as learners first.
      - When that is allowed, it frees a full store, removes a member that is gone, goes on after
        a lost quorum, or restores a snapshot.
      - The inventory's other nodes are read, and never changed.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_allow:
        description: The risky steps to permit, each as C(ID:SUBJECT).
        type: list
        elements: str
      kuberemedy_etcd_keep:
        description: After a split brain, a running member of the cluster that has the real data.
        type: str
      kuberemedy_etcd_restore:
        description:
          - The snapshot to restore the cluster from, as C(PATH) or C(HOST:PATH) on a member's node.
          - It also needs C(etcd.restore:PATH) in O(kuberemedy_allow).
        type: str
      kuberemedy_etcd_upgrade_to:
        description: A version of etcd to check the flags against, before an upgrade.
        type: raw
      kuberemedy_etcd_wait:
        description: The seconds that a member gets to start, or to catch up. The default is 180.
        type: int
    examples: |
      - name: Repair etcd
        hosts: kube_control_plane:kube_node
        become: true
        gather_facts: false
        roles:
          - kuberemedy.k8s.etcd
