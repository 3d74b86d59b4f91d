"""What a controller needs beyond its route, and what it reports itself."""

import pytest

from kuberemedy.areas.ingress.checks import connections
from kuberemedy.core.snapshot import DryRun
from kuberemedy.kube.objects import Objects
from lab.api_server import definition
from tests.support.ingress.builders import SSH, World, ids
from tests.support.kube.pods import NO_IMAGE, crashing, diagnosed, owned, pod

PENDING = "balancer-pending"
GROUP = "gateway.networking.k8s.io"
CHANNEL = "--providers.kubernetesgateway.experimentalChannel"


def gateway_thing(kind, name, namespace, **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": metadata, "spec": spec}


def with_gateway(controller="example.test/gateway"):
    world = World("gateway-api")
    world.objects.append(gateway_thing("GatewayClass", "example", "", controllerName=controller))
    return world


def errors(world, expose=SSH):
    found = diagnosed("ingress", *world.objects, expose=expose)
    return " ".join(f"{f.id} {f.summary} {f.remedy}" for f in found if f.severity == "error")


def test_a_low_port_for_a_user_that_cannot_bind_it():
    world = World("traefik")
    world.container["args"].append("--entryPoints.dns.address=:53/udp")
    assert "port-privileged" not in ids(world.plan(), "warning")
    world.container["securityContext"] = {"runAsUser": 65532}
    assert (ids(world.plan()), ids(world.plan(), "warning")) == ([], [PENDING, "port-privileged"])
    world.objects.append(owned(pod("edge/door-a", {"app": "door"}, crashing())))
    assert "non-root user 65532, which may not bind port 53" in world.plan().errors[0].summary
    low = {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}
    world.pod["securityContext"] = {"sysctls": [low]}
    assert "has no ready pod: the pod door-a crashes" in world.plan().errors[0].summary


def test_an_entry_point_that_would_stop_traefik_is_not_added():
    world = World("traefik").drop("Service", "door")
    world.pod.update(hostNetwork=True, securityContext={"runAsNonRoot": True})
    plan = world.plan("tcp/222=lab/shell:2222")
    assert (plan.steps, "may not bind port 222" in plan.unmended[0].reason) == ([], True)


def test_a_backend_that_is_down_says_why():
    world = World("traefik").drop("EndpointSlice")
    selector = world.find("Service", "shell")["spec"]["selector"]
    down = pod("lab/shell-a", selector, NO_IMAGE)
    down["spec"]["containers"][0]["ports"] = [{"name": "ssh", "containerPort": 22}]
    world.objects.append(down)
    assert "shell-a cannot pull the image" in world.plan().errors[0].summary


def test_a_named_target_port_that_no_container_has():
    world = World("traefik")
    world.door["spec"]["ports"][0]["targetPort"] = "websecure"
    assert "sends tcp/443 to the targetPort websecure" in errors(world, [])
    assert (ids(world.plan()), ids(world.plan(), "warning")) == (
        [],
        [PENDING, "port-not-published"],
    )


def test_a_new_route_gets_the_labels_that_traefik_selects():
    world = World("traefik")
    world.container["args"].append("--providers.kubernetescrd.labelSelector=door in (a, b),!off")
    assert ids(world.plan()) == ["not-selected"]
    world.drop("IngressRouteTCP").fix()
    assert ids(world.plan()) == []


@pytest.mark.parametrize(("versions", "is_served"), [(["v1"], False), (["v1", "v1alpha2"], True)])
def test_the_experimental_channel_needs_its_crds(versions, is_served):
    world = with_gateway("traefik.io/gateway-controller")
    traefik = World("traefik")
    traefik.container["args"] = ["--entryPoints.a.address=:22", "--providers.kubernetesgateway"]
    traefik.door["spec"]["ports"][1]["targetPort"] = 22
    world.objects += [traefik.find("Deployment", "door"), traefik.door]
    world.objects.append(definition(GROUP, "TCPRoute", versions, is_wide=False))
    assert ("The cluster lacks tcproutes v1alpha2" not in errors(world)) == is_served
    assert "Only then add the flag" in errors(world)
    traefik.container["args"].append(CHANNEL)
    assert ("watches tcproutes v1alpha2" not in errors(world), not errors(world)) == (
        is_served,
    ) * 2


def test_a_listener_set_counts_only_if_the_gateway_allows_it():
    world = with_gateway()
    spec = world.find("Gateway")["spec"]
    parent = {"name": "door", "namespace": "edge"}
    listeners, spec["listeners"] = spec["listeners"], []
    world.objects.append(
        gateway_thing("ListenerSet", "more", "lab", parentRef=parent, listeners=listeners)
    )
    world.find("TCPRoute")["spec"]["parentRefs"] = [{"kind": "ListenerSet", "name": "more"}]
    assert "allowedListeners of Gateway edge/door refuses" in errors(world)
    spec["allowedListeners"] = {"namespaces": {"from": "All"}}
    assert errors(world) == errors(world, []) == ""
    world.drop("TCPRoute").fix()
    assert (world.find("TCPRoute")["spec"]["parentRefs"][0]["name"], errors(world)) == ("more", "")


def test_a_route_needs_a_listener_of_its_protocol():
    world = with_gateway()
    (listener,) = world.find("Gateway")["spec"]["listeners"]
    listener.update(protocol="HTTP", port=443, allowedRoutes={"namespaces": {"from": "All"}})
    assert "TCPRoute lab/shell gets no traffic" in errors(world, [])
    listener["protocol"], world.find("TCPRoute")["kind"] = "TLS", "TLSRoute"
    assert "expects TLS with SNI, which SSH never sends" in errors(world, [])
    holders = (world.find("Service", "shell")["spec"], world.find("EndpointSlice"))
    for each in holders:
        each["ports"][0]["name"] = "mysql"
    assert "expects TLS with SNI, which MySQL never sends" in errors(world, [])
    for each in holders:
        each["ports"][0]["name"] = "https"
    assert errors(world, []) == errors(world, "tcp/443=lab/shell:2222") == ""


def test_a_gateway_is_open_only_if_its_controller_says_so():
    def status(name, value):
        return {"conditions": [{"type": name, "status": value, "reason": "Why"}]}

    world = with_gateway()
    gateway, route = world.find("Gateway"), world.find("TCPRoute")
    gateway["metadata"]["uid"] = route["metadata"]["uid"] = "stored"
    assert "no controller has accepted Gateway" in world.plan().errors[0].summary
    gateway["status"] = status("Accepted", "True")
    assert "no controller has accepted TCPRoute" in world.plan().errors[0].summary
    route["status"] = {
        "parents": [{"parentRef": {"name": "door"}, **status("ResolvedRefs", "False")}]
    }
    assert "cannot be used (Why)" in world.plan().errors[0].summary
    route["status"]["parents"][0].update(status("Accepted", "True"))
    assert ids(world.plan()) == []


@pytest.mark.parametrize(
    ("own", "other", "may_be_http", "state"),
    [
        ("refused", "open", True, "broken"),
        ("refused", "refused", True, "unknown"),
        ("silent", "open", True, "unknown"),
        ("unrouted", "open", True, "unknown"),
        ("unrouted", "open", False, "broken"),
    ],
)
def test_only_an_answer_that_a_working_port_cannot_give_is_a_fault(own, other, may_be_http, state):
    probes = [connections.probe("192.0.2.1", port, "tcp") for port in (22, 443)]
    answers = {p.key: DryRun(0, f"{a}: x") for p, a in zip(probes, (own, other), strict=True)}
    (hop,) = connections.seen(probes, Objects(answers=answers), may_be_http=may_be_http)
    assert (hop.state, bool(hop.id)) == (state, state == "broken")
