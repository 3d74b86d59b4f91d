"""What each of kubeadm's certificates is for."""

from dataclasses import dataclass

PKI = "/etc/kubernetes/pki"
CA, ETCD_CA, FRONT_PROXY_CA = f"{PKI}/ca.crt", f"{PKI}/etcd/ca.crt", f"{PKI}/front-proxy-ca.crt"
API_SERVER, KUBELET = f"{PKI}/apiserver.crt", "/etc/kubernetes/kubelet.conf"
FOR_KUBELETS = f"{PKI}/apiserver-kubelet-client.crt"
ADMIN = "/etc/kubernetes/admin.conf"
KUBELET_SERVING = "/var/lib/kubelet/pki/kubelet.crt"
KUBELET_ROTATED_SERVING = "/var/lib/kubelet/pki/kubelet-server-current.pem"


@dataclass(frozen=True)
class Use:
    # What fails without it.
    effect: str
    ca: str = ""
    # How the node verifies a new one: see module_utils/certificates/handshakes.py.
    check: str = ""
    # The program that must restart to load a new one. The others load theirs by themselves.
    restarts: str = ""
    # False if the cluster works without it, so that its faults are only warnings.
    is_needed: bool = True


# The most important first.
KUBEADM = {
    API_SERVER: Use("clients refuse the API server", CA, "api-server"),
    f"{PKI}/etcd/server.crt": Use("the API server cannot connect to etcd", ETCD_CA, "etcd"),
    f"{PKI}/etcd/peer.crt": Use("etcd's members cannot connect to each other", ETCD_CA, "etcd"),
    f"{PKI}/apiserver-etcd-client.crt": Use("etcd refuses the API server", ETCD_CA, "etcd-client"),
    KUBELET: Use("the kubelet cannot log in to the API server", CA, "login", "kubelet"),
    "/etc/kubernetes/controller-manager.conf": Use(
        "the controller manager cannot log in", CA, "login", "kube-controller-manager"
    ),
    "/etc/kubernetes/scheduler.conf": Use(
        "the scheduler cannot log in", CA, "login", "kube-scheduler"
    ),
    ADMIN: Use("kubectl fails with that file", CA, "login"),
    FOR_KUBELETS: Use("kubectl logs and exec fail", CA, "kubelet-client"),
    f"{PKI}/front-proxy-client.crt": Use("aggregated APIs, such as metrics, fail", FRONT_PROXY_CA),
    f"{PKI}/etcd/healthcheck-client.crt": Use("etcdctl fails with it", ETCD_CA, "etcd-client"),
    "/etc/kubernetes/super-admin.conf": Use("kubectl fails with that file", CA, "login"),
}
OPERATORS = Use("kubectl fails with that file", CA, "login")
# An administrator's kubeconfig on a worker. To renew it would give that node new rights.
SPARE = Use("kubectl fails with that file", is_needed=False)
OTHER = Use("connections that use it fail")
