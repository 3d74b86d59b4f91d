"""What `fix` must not do unasked, and what a snapshot must not keep."""

from copy import deepcopy
from pathlib import Path

import pytest

from kuberemedy import InputError
from kuberemedy.areas.ingress.model import values
from kuberemedy.engine import cluster
from kuberemedy.engine.options import Command, Options, Request
from kuberemedy.kube import manifests
from kuberemedy.kube.objects import Objects
from tests.support.ingress.builders import World, ids, node, risks

PUBLIC, PRIVATE = "203.0.113.5", "10.0.0.5"


def closed(address=PRIVATE, **spec):
    world = World("http-ingress-for-ssh")
    world.door["status"] = {"loadBalancer": {"ingress": [{"ip": address}]}}
    world.door["spec"].update(spec)
    return world


def on_public_nodes(world):
    world.pod["hostNetwork"] = True
    return world.add(node(PUBLIC))


def with_a_public_twin(world):
    twin = deepcopy(world.door)
    twin["metadata"]["name"] = "door-public"
    twin["status"]["loadBalancer"]["ingress"] = [{"ip": PUBLIC}]
    twin["spec"]["ports"].append({"name": "s", "port": 2200})
    world.door["spec"]["ports"].append({"name": "s", "port": 2200})
    world.objects.append(twin)
    return world


@pytest.mark.parametrize(
    ("world", "unread"),
    [
        (on_public_nodes(closed()), {}),
        (with_a_public_twin(closed()), {}),
        (closed(type="NodePort"), {"nodes": "403"}),
        (closed(externalIPs=[PUBLIC], loadBalancerSourceRanges=["10.0.0.0/8"]), {}),
        (closed(PUBLIC, loadBalancerSourceRanges=["0.0.0.0/1", "128.0.0.0/1"]), {}),
        (closed(PUBLIC).annotate(internal="true"), {}),
    ],
)
def test_every_public_way_in_must_be_allowed(world, unread):
    plan = world.plan("tcp/2200=lab/shell:2222", unread=unread)
    assert risks(plan) == ["ingress.public-port:tcp/2200"]


def test_a_private_way_in_need_not_be():
    plan = closed().plan()
    assert (len(plan.steps), risks(plan)) == (1, [])


def test_a_services_only_port_is_not_taken_out():
    world = World()
    world.door["spec"]["ports"] = [p for p in world.door["spec"]["ports"] if p["port"] == 22]
    plan = world.plan([], unexpose="tcp/22")
    assert not plan.steps
    assert "only port" in plan.unmended[0].reason


@pytest.mark.parametrize(
    ("word", "id"),
    [
        ("--tcp-services-configmap=streams", "flag-invalid"),
        ("--tcp-services-configmap=edge/straems", "entry-missing"),
        ("-tcp-services-configmap=edge/streams", "flag-invalid"),
    ],
)
def test_with_no_exposure_a_flag_that_cannot_work_is_an_error(word, id):
    world = World()
    world.container["args"] = [w for w in world.container["args"] if "tcp-services" not in w] + [
        word
    ]
    assert id in ids(world.plan([]))
    assert ("entry-missing" in ids(world.plan([]))) == (id == "entry-missing")


def test_only_the_controllers_own_release_is_edited():
    release = """{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: %s},
        spec: {chart: {spec: {chart: ingress-nginx}}, values: {}}}\n---\n"""
    objects = Objects().add(manifests.read(release % "door" + release % "other", "r", "default"))
    world = World()
    world.find("Deployment", "door")["metadata"]["annotations"] = {
        "meta.helm.sh/release-name": "door"
    }
    (controller,) = world.controllers()
    chosen = values.for_chart(values.read([], objects), controller, [(["tcp", "22"], "x")], [])
    assert chosen.ref.name == "door"


def test_a_context_with_no_kubeconfig_is_refused(monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    hosts = {"hosts": {"a": ["kube_control_plane"]}, "selected": ["a"], "play_hosts": ["a"]}
    with pytest.raises(InputError, match="needs a kubeconfig"):
        cluster.scoped(Request(command=Command.FIX, options=Options(context="staging"), **hosts))


SECRETS = {
    "config.yaml": "apiVersion: v1\nkind: Config\nusers: [{token: LEAK, client-key-data: LEAK}]",
    "Dockerfile": "FROM a\nCMD mysqld --password=LEAK\nCMD b\n",
    "objects.yaml": """
apiVersion: v1
kind: ConfigMap
metadata: {name: app, annotations: {kapp.k14s.io/original: LEAK}}
data: {DB: LEAK, traefik.yaml: "providers: {redis: {password: LEAK}}"}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: db}
spec: {values: {auth: {pass: LEAK}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: x}
spec:
  template:
    spec:
      containers:
      - args: [--password, LEAK, "--db=postgres://u:LEAK@h/d", --requirepass, LEAK]
        livenessProbe: {httpGet: {httpHeaders: [{name: Authorization, value: LEAK}]}}
""",
}


def test_a_snapshot_of_a_folder_keeps_no_credential(cli):
    Path("given").mkdir()
    for name, text in SECRETS.items():
        Path("given", name).write_text(text)
    assert cli("snapshot", "given", "-o", "snapshot.json").code == 0
    kept = Path("snapshot.json").read_text()
    assert ("LEAK" in kept, kept.count("given/")) == (False, len(SECRETS))
