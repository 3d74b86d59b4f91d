"""Each controller's faults, and that a planned change leaves a working path."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuberemedy import InputError
from kuberemedy.areas.ingress import filters
from tests.support import DATA
from tests.support.ingress.builders import SSH, World, ids, node, policy, risks, sample

CLASS = """{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass,
  metadata: {name: example}, spec: {controllerName: example.test/gateway}}"""
NAMES = """{apiVersion: v1, kind: Service, metadata: {name: names, namespace: lab},
  spec: {ports: [{name: dns, port: 53, protocol: UDP}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: names, namespace: lab},
  subsets: [{addresses: [{ip: 10.1.0.1}], ports: [{name: dns, port: 53, protocol: UDP}]}]}"""


def healthy(name):
    return World(name).add(CLASS) if name == "gateway-api" else World(name)


def by_name(world):
    return {(o["kind"], o["metadata"]["name"]): o for o in world.objects}


@pytest.mark.parametrize("name", ["healthy-named-port-remapped", "traefik", "gateway-api"])
@pytest.mark.parametrize("exposure", ["tcp/2200=lab/shell:ssh", "udp/22=lab/names:dns"])
def test_a_port_is_opened_once_and_closed_and_the_others_stay(name, exposure):
    world = healthy(name).add(NAMES)
    before, port = deepcopy(by_name(world)), exposure.partition("=")[0]
    assert risks(world.fix(exposure)) == [f"ingress.public-port:{port}"]
    after = world.plan([SSH, exposure])
    assert (ids(after), after.steps, ids(after, "info").count("path-open")) == ([], [], 2)
    world.fix([], unexpose=port)
    assert world.plan([], unexpose=port).findings == []
    assert name == "gateway-api" or world.container.pop("ports") == []
    assert {key: each for key, each in by_name(world).items() if key in before} == before


@pytest.mark.parametrize(
    "name",
    [
        "http-ingress-for-ssh",
        "mapping-names-target-port",
        "flag-missing",
        "lb-proxy-header-not-decoded",
        "traefik-sni-without-tls",
    ],
)
def test_the_samples_are_fixed(name):
    world = World(name)
    world.fix()
    assert (ids(world.plan()), world.plan().steps) == ([], [])


def test_the_controllers_own_ports_are_never_closed():
    for name in ("healthy-named-port-remapped", "traefik"):
        world = World(name)
        if name == "traefik":
            world.container["args"].append("--entryPoints.websecure.address=:443")
        assert world.plan([], unexpose="tcp/443").steps == []


def test_a_listener_that_another_port_uses_stays():
    world = World()
    assert world.plan([], unexpose="tcp/2022").steps == []
    world.door["spec"]["ports"].append({"name": "other", "port": 2200, "targetPort": 2022})
    world.fix([], unexpose="tcp/22")
    assert [port["port"] for port in world.door["spec"]["ports"]] == [443, 2200]
    assert ids(world.plan("tcp/2200=lab/shell:ssh", unexpose="tcp/22")) == []


def test_a_new_entry_decodes_proxy_where_the_balancer_sends_it():
    world = World("http-ingress-for-ssh").annotate(proxy_protocol="*")
    world.fix()
    assert world.find("ConfigMap")["data"] == {"22": "lab/shell:2222:PROXY"}


@pytest.mark.parametrize(
    ("spec", "annotations", "variables", "expected"),
    [
        ({}, {}, {}, ["public-port"]),
        ({}, {"scheme": "internal"}, {}, []),
        ({"loadBalancerSourceRanges": ["192.0.2.0/24"]}, {}, {}, []),
        ({"loadBalancerSourceRanges": ["0.0.0.0/0"]}, {}, {}, ["public-port"]),
        ({}, {}, {"source_ranges": "192.0.2.0/24"}, ["source-ranges"]),
        ({"type": "NodePort"}, {}, {}, []),
    ],
)
def test_what_needs_allow(spec, annotations, variables, expected):
    world = World("http-ingress-for-ssh").annotate(**annotations).add(node("10.0.0.5"))
    world.door["spec"].update(spec)
    assert risks(world.fix(**variables)) == [f"ingress.{each}:tcp/22" for each in expected]
    assert ids(world.plan(**variables)) == []


def test_a_node_port_is_not_the_requested_port_and_is_where_it_is_verified():
    world = World("flag-missing").add(node("10.0.0.5"))
    world.door["spec"]["type"] = "NodePort"
    world.door["spec"]["ports"][1]["nodePort"] = 30022
    probe = world.fix().steps[0].proofs[0].probe
    assert (probe["hosts"], probe["port"]) == (["10.0.0.5"], 30022)
    assert ids(world.plan(), "warning") == ["port-not-outside"]
    assert ids(world.plan("tcp/30022=lab/shell:ssh"), "warning") == []
    assert ids(world.plan(), "info") == ["path-open", "idle-timeout"]


def test_a_mistyped_controller_is_an_error_also_if_no_port_is_named():
    (found,) = World().plan([], ingress_controller="dor").errors
    assert (found.id, "edge/door" in found.summary) == ("ingress.controller-not-chosen", True)


def test_host_ports_and_the_controllers_own_policy_get_the_port():
    world = World().drop("Service", "door").add(node("203.0.113.4", "ExternalIP"))
    world.container["ports"] = [{"containerPort": 443, "hostPort": 443}]
    world.add(policy("edge", "{podSelector: {}, ingress: [{ports: [{port: 443}]}]}"))
    plan = world.fix(exposure := "tcp/2200=lab/shell:ssh")
    assert risks(plan) == ["ingress.public-port:tcp/2200"]
    assert plan.steps[0].proofs[0].probe["hosts"] == ["203.0.113.4"]
    assert (world.container["ports"][1]["hostPort"], ids(world.plan(exposure))) == (2200, [])


def test_the_owner_of_the_objects_is_named_with_the_exact_values():
    world = World("http-ingress-for-ssh")
    world.find("Deployment")["metadata"]["annotations"] = {
        "meta.helm.sh/release-name": "door",
        "argocd.argoproj.io/tracking-id": "door",
    }
    cautions = "\n".join(world.plan().steps[0].cautions)
    assert '    tcp:\n      "22": lab/shell:2222\n' in cautions
    assert "Argo CD will revert the objects" in cautions


def route(world):
    return world.find("IngressRouteTCP")["spec"]


def listener(world):
    return world.find("Gateway")["spec"]["listeners"][0]


def backend(world):
    return world.find("TCPRoute")["spec"]["rules"][0]["backendRefs"][0]


def server(world):
    return world.find("TransportServer")["spec"]


@pytest.mark.parametrize(
    ("name", "fault", "finding"),
    [
        ("traefik", lambda w: w.container["args"].pop(0), "provider-off"),
        ("traefik", lambda w: w.container["args"].pop(), "listener-missing"),
        ("traefik", lambda w: route(w).update(entryPoints=["web"]), "entry-missing"),
        ("traefik", lambda w: route(w).update(tls={"passthrough": True}), "sni-without-tls"),
        (
            "traefik",
            lambda w: route(w)["routes"].append({"match": "HostSNI(`*`)"}),
            "port-collision",
        ),
        (
            "traefik",
            lambda w: route(w)["routes"][0]["services"][0].update(proxyProtocol={}),
            "proxy-mismatch",
        ),
        ("traefik", lambda w: w.annotate(proxy_protocol="*"), "proxy-mismatch"),
        (
            "traefik",
            lambda w: w.find("IngressRouteTCP").update(apiVersion="traefik.containo.us/v1alpha1"),
            "entry-missing",
        ),
        (
            "traefik",
            lambda w: w.container["args"].append("--providers.kubernetescrd.namespaces=edge"),
            "namespace-not-watched",
        ),
        (
            "traefik",
            lambda w: w.container["args"].append("--tcp-services-configmap=a/b"),
            "foreign-flag",
        ),
        ("gateway-api", lambda w: listener(w).pop("allowedRoutes"), "reference-not-allowed"),
        ("gateway-api", lambda w: listener(w).update(protocol="HTTP"), "port-collision"),
        ("gateway-api", lambda w: listener(w).update(name="other"), "entry-missing"),
        ("gateway-api", lambda w: backend(w).update(port=22), "entry-wrong"),
        ("gateway-api", lambda w: w.drop("GatewayClass"), "gateway-not-ready"),
        ("f5-nginx", lambda w: w.container["args"].clear(), "flag-missing"),
        (
            "f5-nginx",
            lambda w: w.find("GlobalConfiguration")["spec"]["listeners"].clear(),
            "listener-missing",
        ),
        ("f5-nginx", lambda w: server(w)["listener"].update(protocol="UDP"), "entry-missing"),
        ("f5-nginx", lambda w: server(w)["action"].update({"pass": "x"}), "entry-invalid"),
        ("f5-nginx", lambda w: server(w)["upstreams"][0].update(port=22), "entry-wrong"),
    ],
)
def test_one_fault(name, fault, finding):
    world = healthy(name)
    assert ids(world.plan()) == []
    fault(world)
    assert ids(world.plan()) == [finding]
    if world.plan().steps:
        world.fix()
        assert (name != "f5-nginx", ids(world.plan())) == (True, [])


def test_a_route_to_another_namespace_needs_a_grant():
    world = healthy("gateway-api")
    world.find("TCPRoute")["metadata"]["namespace"] = "edge"
    backend(world)["namespace"] = "lab"
    del listener(world)["allowedRoutes"]
    assert "no ReferenceGrant in lab" in world.plan().errors[0].summary
    world.add("""{apiVersion: gateway.networking.k8s.io/v1, kind: ReferenceGrant,
      metadata: {name: a, namespace: lab},
      spec: {from: [{kind: TCPRoute, namespace: edge}], to: [{kind: Service}]}}""")
    assert ids(world.plan()) == []


def test_traefiks_configuration_file_outranks_its_flags():
    world = World("traefik")
    world.container["args"].append("--configFile=/c/traefik.yaml")
    assert world.plan().exit_code == 3
    world.pod["volumes"] = [{"configMap": {"name": "static"}}]
    static = "{entryPoints: {ssh: {address: ':2023'}}, providers: {kubernetesCRD: {}}}"
    world.add(f"""{{apiVersion: v1, kind: ConfigMap, metadata: {{name: static, namespace: edge}},
      data: {{traefik.yaml: "{static}"}}}}""")
    assert (ids(world.plan()), world.plan().steps) == (["listener-missing"], [])


def test_converted_entries_are_a_whole_path_through_a_gateway(cli):
    path = DATA / "ingress/healthy-named-port-remapped.yaml"
    answer = cli("convert", path, "--gateway-class", "example")
    world = healthy("gateway-api").drop("Gateway").drop("TCPRoute").add(answer.out)
    assert (answer.code, world.plan().exit_code, ids(world.plan(), "info")) == (0, 0, ["path-open"])
    assert cli("convert", path).code == 2


def test_a_conversion_says_what_it_cannot_carry():
    world = World().entries(_2022="lab/shell:2222:PROXY")
    converted = filters.gateway_objects(world.objects, gateway_class="a")
    assert [each["kind"] for each in converted["objects"]] == ["Gateway", "TCPRoute"]
    assert "without PROXY protocol" in converted["cautions"][0]
    with pytest.raises(InputError, match="is needed to look up the port's name"):
        filters.gateway_objects(World().find("ConfigMap"), gateway_class="a")
    udp = filters.gateway_objects(sample("udp-one-reply-limit"), gateway_class="a")["objects"]
    assert udp[1]["kind"] == "UDPRoute"


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from places(value[key]) if isinstance(value[key], dict | list) else ()


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["flag-missing", "http-ingress-for-ssh", "traefik", "gateway-api", "f5-nginx"]),
    st.integers(0, 500),
    st.sampled_from([None, 0, -1, True, "", "x", [], {}, [None], {"a": None}, 1.5]),
    st.sampled_from([{"expose": []}, {"expose": SSH}, {"expose": [], "unexpose": "tcp/22"}]),
)
def test_any_field_may_hold_anything(name, index, value, exposure):
    world = healthy(name)
    every = [place for each in world.objects for place in places(each)]
    holder, key = every[index % len(every)]
    holder[key] = value
    assert world.plan(**exposure).exit_code in (0, 1, 3)
