"""The options of the modules that work on an API server."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description:
      - The path of a kubeconfig on the controller. The default is E(KUBECONFIG).
      - If the task's host is a node, the kubeconfig must be for that node's cluster.
      - If the inventory has nodes, E(KUBECONFIG) is used only when the task runs as root on one of
        them, and only if it is for the same cluster.
    type: path
  context:
    description: The kubeconfig's context. The default is its current context.
    type: str
attributes:
  action_group:
    description: Use C(group/kuberemedy.k8s.cluster) in C(module_defaults) to set shared options.
    support: full
    membership:
      - kuberemedy.k8s.cluster
notes:
  - The change is recorded as a run. C(kuberemedy rollback) undoes it.
  - In a play with several hosts, the strategies C(free) and C(host_pinned) are refused. They ignore
    C(run_once), so a slow host could make the change again after a later task took it back.
"""

    WEBHOOK = r"""
options:
  name:
    description: The name of the webhook configuration.
    type: str
    required: true
  webhooks:
    description: The names of the webhooks to change. The default is all in the configuration.
    type: list
    elements: str
    default: []
notes:
  - The module runs on the controller. It needs O(kubeconfig) or E(KUBECONFIG).
"""
