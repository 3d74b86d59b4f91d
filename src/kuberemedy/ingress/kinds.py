"""What this area reads from the API server. rbac/reader.yaml grants it."""

from dataclasses import replace

from kuberemedy.kube import kinds
from kuberemedy.kube.kinds import Kind

GATEWAY_GROUP = "gateway.networking.k8s.io"
GATEWAY = Kind("Gateway", "gateways", GATEWAY_GROUP)
GATEWAY_CLASS = Kind("GatewayClass", "gatewayclasses", GATEWAY_GROUP, namespaced=False)
REFERENCE_GRANT = Kind("ReferenceGrant", "referencegrants", GATEWAY_GROUP)
GATEWAY_ROUTES = {
    "TCP": Kind("TCPRoute", "tcproutes", GATEWAY_GROUP),
    "UDP": Kind("UDPRoute", "udproutes", GATEWAY_GROUP),
}
TRAEFIK_ROUTES = {
    "TCP": Kind("IngressRouteTCP", "ingressroutetcps", "traefik.io"),
    "UDP": Kind("IngressRouteUDP", "ingressrouteudps", "traefik.io"),
}
# Traefik 2's group, which Traefik 3 no longer reads.
OLD_TRAEFIK_ROUTES = {p: replace(k, group="traefik.containo.us") for p, k in TRAEFIK_ROUTES.items()}
GLOBAL_CONFIGURATION = Kind("GlobalConfiguration", "globalconfigurations", "k8s.nginx.org")
TRANSPORT_SERVER = Kind("TransportServer", "transportservers", "k8s.nginx.org")

# Other ConfigMap values are none of our business, and may be large or private.
ENTRIES = (
    r"\+?\d{1,5}=.{0,200}$",
    r"[^=]*=[a-z0-9-]+/[a-z0-9-]+:[\w:-]+$",
    r"(use-proxy-protocol|proxy-stream-[a-z-]+)=",
    r"traefik\.(ya?ml|toml)=",
)
_OF_A_POD = ("spec.containers", "spec.hostNetwork", "spec.nodeName")
_OF_ITS_STATUS = ("status.conditions", "status.hostIP", "status.phase", "status.podIP")

WANTED = (
    replace(kinds.CONFIG_MAP, entries=ENTRIES),
    kinds.NAMESPACE,
    replace(kinds.NODE, fields=("spec.providerID", "status.addresses")),
    replace(kinds.POD, fields=(*_OF_A_POD, *_OF_ITS_STATUS)),
    kinds.SERVICE,
    kinds.ENDPOINT_SLICE,
    *kinds.WORKLOADS,
    kinds.INGRESS,
    kinds.INGRESS_CLASS,
    kinds.NETWORK_POLICY,
    GATEWAY,
    GATEWAY_CLASS,
    REFERENCE_GRANT,
    *GATEWAY_ROUTES.values(),
    *TRAEFIK_ROUTES.values(),
    *OLD_TRAEFIK_ROUTES.values(),
    GLOBAL_CONFIGURATION,
    TRANSPORT_SERVER,
)
