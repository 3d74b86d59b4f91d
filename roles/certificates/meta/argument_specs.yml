---
argument_specs:
  main:
    short_description: Renew expired certificates
    description:
      - Renews kubeadm's and the kubelet's certificates, and keeps the old files.
      - It fails if the cluster does not work afterwards, whatever the cause.
      - The result is the custom statistic C(kuberemedy).
    options:
      kuberemedy_allow:
        description: The risky steps to permit, each as C(ID:SUBJECT).
        type: list
        elements: str
      kuberemedy_renew_expiring:
        description: Also renew the certificates that will expire within 30 days.
        type: bool
    examples: |
      - name: Renew expired certificates
        hosts: kube_control_plane:kube_node
        become: true
        gather_facts: false
        roles:
          - kuberemedy.k8s.certificates
