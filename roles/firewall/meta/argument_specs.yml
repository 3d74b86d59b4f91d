---
argument_specs:
  main:
    short_description: Open the flows that the cluster needs, and verify them with packets
    description:
      - Finds the required flows that the play's hosts block, and makes the smallest repair.
      - The inventory's other nodes are read and probed from, and never changed.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_cni:
        description: The network plugin. It is detected when unset.
        type: str
        choices: [calico, flannel, cilium, none]
      kuberemedy_cni_modes:
        description: Its modes, such as C(bgp) and C(vxlan). They are detected when unset.
        type: list
        elements: str
      kuberemedy_pod_cidr:
        description: The pods' networks. They are detected when unset.
        type: list
        elements: str
      kuberemedy_node_cidrs:
        description: The nodes' networks. A flow that every node sends is opened to them.
        type: list
        elements: str
      kuberemedy_control_plane_cidrs:
        description: The control plane's networks. The kubelet and etcd are opened to them.
        type: list
        elements: str
      kuberemedy_load_balancer_cidrs:
        description: The networks that the API server's load balancer sends from.
        type: list
        elements: str
      kuberemedy_node_address:
        description: The address that the cluster knows this host by, or one for each IP version.
        type: raw
      kuberemedy_api_port:
        description: The API server's port. It is detected when unset.
        type: int
      kuberemedy_extra_flows:
        description: More flows, each with C(name), C(protocol), C(ports), C(from) and C(to).
        type: list
        elements: dict
      kuberemedy_skip_flows:
        description: The names of flows that this cluster does not need.
        type: list
        elements: str
      kuberemedy_open_nodeports_to:
        description: Networks that must reach the NodePorts.
        type: list
        elements: str
      kuberemedy_open_kubelet_to_pods:
        description: Whether pods must reach the kubelet, as metrics-server does.
        type: bool
      kuberemedy_narrow_moved_rules:
        description: Whether a rule that is moved is narrowed to the need. The default is true.
        type: bool
      kuberemedy_firewalld_accept_pod_network:
        description: On firewalld's iptables backend, forward all from and to the pods' network.
        type: bool
      kuberemedy_allow:
        description: The risky steps to permit, each as C(ID:SUBJECT).
        type: list
        elements: str
      kuberemedy_undo_after:
        description: The seconds after which a node undoes an unconfirmed change. The default is 120.
        type: int
      kuberemedy_batch_size:
        description: The most nodes to change at once.
        type: int
    examples: |
      - name: Open the flows that the cluster needs
        hosts: kube_control_plane:kube_node
        become: true
        gather_facts: false
        roles:
          - kuberemedy.k8s.firewall
