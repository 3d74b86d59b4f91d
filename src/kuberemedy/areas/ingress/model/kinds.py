"""What this area reads from the API server. rbac/reader.yaml grants it."""

from dataclasses import replace

from kuberemedy.core.kinds import Kind
from kuberemedy.kube import kinds, pod_causes

GATEWAY_GROUP = "gateway.networking.k8s.io"
GATEWAY = Kind("Gateway", "gateways", GATEWAY_GROUP)
GATEWAY_CLASS = Kind("GatewayClass", "gatewayclasses", GATEWAY_GROUP, namespaced=False)
REFERENCE_GRANT = Kind("ReferenceGrant", "referencegrants", GATEWAY_GROUP)
GATEWAY_ROUTES = {
    "TCP": Kind("TCPRoute", "tcproutes", GATEWAY_GROUP),
    "UDP": Kind("UDPRoute", "udproutes", GATEWAY_GROUP),
}
TLS_ROUTE = Kind("TLSRoute", "tlsroutes", GATEWAY_GROUP, is_optional=True)
LISTENER_SET = Kind("ListenerSet", "listenersets", GATEWAY_GROUP, is_optional=True)
MIDDLEWARE = Kind(
    "MiddlewareTCP",
    "middlewaretcps",
    "traefik.io",
    fields=("spec.ipAllowList.kind", "spec.ipWhiteList.kind"),
    is_optional=True,
)
OLD_MIDDLEWARE = replace(MIDDLEWARE, group="traefik.containo.us")
TRANSPORT = Kind(
    "ServersTransportTCP",
    "serverstransporttcps",
    "traefik.io",
    fields=("spec.proxyProtocol",),
    is_optional=True,
)
TRAEFIK_ROUTES = {
    "TCP": Kind("IngressRouteTCP", "ingressroutetcps", "traefik.io"),
    "UDP": Kind("IngressRouteUDP", "ingressrouteudps", "traefik.io"),
}
# Traefik 2's group, which Traefik 3 no longer reads.
OLD_TRAEFIK_ROUTES = {p: replace(k, group="traefik.containo.us") for p, k in TRAEFIK_ROUTES.items()}
GLOBAL_CONFIGURATION = Kind("GlobalConfiguration", "globalconfigurations", "k8s.nginx.org")
TRANSPORT_SERVER = Kind("TransportServer", "transportservers", "k8s.nginx.org")

_CONFIG_MAP = replace(
    kinds.CONFIG_MAP,
    entries=(
        r"\+?\d{1,5}=[\w.-]+/[\w.-]+:[\w:-]+",
        r"(use-proxy-protocol|proxy-stream-[a-z-]+)=\w*",
        r"traefik\.(ya?ml|toml)=.*",
    ),
    # In a controller's own ConfigMap, a wrong entry is read too.
    entries_if_named=(r"\+?\d{1,5}=.{0,200}", r"[^=]*=[a-z0-9-]+/[a-z0-9-]+:[\w:-]+"),
    names=(r".*\b(tcp|udp)(-services\b.*)?",),
    settings=(
        "(?i:address|ingressclass|namespaces|asdefault|labelselector|allow.*|experimental.*)",
    ),
)
_FLAGS = (
    # ingress-nginx's and F5's
    r"/nginx-ingress-controller|((tcp|udp)-services-)?configmap|nginx-configmaps",
    r"watch-namespace(-selector)?|election-id|(ingress|controller)-class|global-configuration",
    r"(https?|ssl-passthrough-proxy|default-server|profiler|status|stream|healthz)-port",
    r"(default-https?-listener|nginx-status|prometheus-metrics-listen)-port|validating-webhook",
    r"enable-(custom-resources|prometheus-metrics|ssl-passthrough)",
    # Traefik's
    r"(?i:entrypoints\..*|providers\.kubernetes(crd|gateway).*|configfile)",
    r"(?i:providers\.kubernetesingress\.ingressclass)",
)
_VARIABLES = ("POD_NAMESPACE", "TRAEFIK_(ENTRYPOINTS|PROVIDERS_KUBERNETES(CRD|GATEWAY)).*")
_OF_A_BALANCER = (
    r"[\w.]+/.*load-?balancer-(type|scheme|internal|source-ranges|backend-protocol|ssl-(cert|ports))",
    r"[\w.]+/aws-load-balancer-((extra-)?security-groups|target-group-attributes(\.\d+)?)",
    r"[\w.-]+/.*proxy-?protocol.*",
)
_CLASS = (r"kubernetes\.io/ingress\.class",)
_OF_A_TRANSPORT_SERVER = (
    *kinds.under("spec", "listener ingressClassName action host tls serverSnippets"),
    *kinds.under("spec.upstreams", "name service port"),
    "status",
)

_SECURITY = (
    *kinds.under("securityContext", "runAsUser runAsNonRoot sysctls"),
    *kinds.under("containers.securityContext", "runAsUser runAsNonRoot capabilities privileged"),
)
WANTED = (
    *pod_causes.KINDS,
    replace(kinds.POD, fields=kinds.under("spec", _SECURITY)),
    *(replace(kind, fields=kinds.of_a_template(_SECURITY)) for kind in kinds.WORKLOADS),
    kinds.DEFINITION,
    TLS_ROUTE,
    LISTENER_SET,
    MIDDLEWARE,
    OLD_MIDDLEWARE,
    TRANSPORT,
    _CONFIG_MAP,
    kinds.NAMESPACE,
    replace(kinds.NODE, fields=("spec.providerID", "status.addresses")),
    *(replace(k, flags=_FLAGS, variables=_VARIABLES) for k in (kinds.POD, *kinds.WORKLOADS)),
    replace(kinds.SERVICE, annotations=_OF_A_BALANCER),
    kinds.ENDPOINT_SLICE,
    replace(kinds.INGRESS, annotations=_CLASS),
    kinds.INGRESS_CLASS,
    kinds.NETWORK_POLICY,
    replace(GATEWAY, annotations=_OF_A_BALANCER),
    GATEWAY_CLASS,
    REFERENCE_GRANT,
    *GATEWAY_ROUTES.values(),
    *(replace(k, annotations=_CLASS) for k in TRAEFIK_ROUTES.values()),
    *(replace(k, annotations=_CLASS) for k in OLD_TRAEFIK_ROUTES.values()),
    GLOBAL_CONFIGURATION,
    replace(TRANSPORT_SERVER, fields=_OF_A_TRANSPORT_SERVER),
)
