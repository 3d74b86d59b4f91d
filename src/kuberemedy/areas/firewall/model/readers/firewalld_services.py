"""The ports of the services that come with firewalld, as far as nodes commonly have them.

A listing names a service and no more. Any other service counts as unknown.
"""

_CONTROL_PLANE = "2379/tcp 2380/tcp 6443/tcp"
_WORKER = "10250/tcp 30000-32767/tcp"
_SAMBA_CLIENT = "137/udp 138/udp"
PORTS = {
    "bgp": "179/tcp", "cockpit": "9090/tcp", "dhcp": "67/udp", "dhcpv6": "547/udp",
    "dhcpv6-client": "546/udp", "dns": "53/tcp 53/udp", "docker-registry": "5000/tcp",
    "etcd-client": "2379/tcp", "etcd-server": "2380/tcp", "ftp": "21/tcp", "grafana": "3000/tcp",
    "http": "80/tcp", "http3": "443/udp", "https": "443/tcp", "ipp-client": "631/udp",
    "iscsi-target": "3260/tcp 3260/udp", "kube-api": "10250/tcp", "kube-apiserver": "6443/tcp",
    "kube-control-plane": f"{_CONTROL_PLANE} 10251/tcp 10252/tcp",
    "kube-control-plane-secure": f"{_CONTROL_PLANE} 10257/tcp 10259/tcp",
    "kube-controller-manager": "10252/tcp", "kube-controller-manager-secure": "10257/tcp",
    "kube-nodeport-services": "30000-32767/tcp", "kube-scheduler": "10251/tcp",
    "kube-scheduler-secure": "10259/tcp", "kube-worker": _WORKER, "kubelet": "10250/tcp",
    "kubelet-readonly": "10255/tcp", "kubelet-worker": _WORKER, "mdns": "5353/udp",
    "mountd": "20048/tcp 20048/udp", "mysql": "3306/tcp", "nfs": "2049/tcp",
    "nfs3": "2049/tcp 2049/udp", "nrpe": "5666/tcp", "ntp": "123/udp", "openvpn": "1194/udp",
    "postgresql": "5432/tcp", "prometheus": "9090/tcp", "prometheus-node-exporter": "9100/tcp",
    "rpc-bind": "111/tcp 111/udp", "samba": f"{_SAMBA_CLIENT} 139/tcp 445/tcp",
    "samba-client": _SAMBA_CLIENT, "smtp": "25/tcp", "snmp": "161/tcp 161/udp", "ssh": "22/tcp",
    "tftp": "69/udp", "wireguard": "51820/udp", "zabbix-agent": "10050/tcp",
}  # fmt: skip
