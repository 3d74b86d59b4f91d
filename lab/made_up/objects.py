"""A large cluster's API objects: Helm releases, ports through ingress-nginx, and webhooks.

Helm's records are written here in its form. Every second release shares one namespace.
"""

import base64
import gzip
import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from typing import Any

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import admission_faults

Json = dict[str, Any]

SERVICES_A_RELEASE = 10
# One release in so many has each of these.
_EXPOSED, _MISROUTED, _FAILED, _WEBHOOK, _DEAD_WEBHOOK = 10, 100, 50, 25, 100
_FIRST_PORT = 20000
_GROUPS = {
    "Deployment": "apps/",
    "Job": "batch/",
    "EndpointSlice": "discovery.k8s.io/",
}


def faults(releases: int) -> set[tuple[str, str]]:
    """The id and subject of each error."""
    every = range(releases)
    return {
        *(("ingress.service-missing", f"tcp/{_FIRST_PORT + n}") for n in every[::_MISROUTED]),
        *(("hooks.leftover", f"Job/{_namespace(n)}/app-{n}-migrate") for n in every[::_FAILED]),
        *(
            ("admission.webhook-down", f"ValidatingWebhookConfiguration/gate-{n}")
            for n in every[::_DEAD_WEBHOOK]
        ),
    }


def namespaces(releases: int) -> list[Json]:
    names = {"edge", *map(_namespace, range(releases))}
    names |= {f"gate-{number}" for number in range(0, releases, _WEBHOOK)}
    return [_thing("Namespace", "", name) for name in sorted(names)]


def release(number: int) -> Iterator[Json]:
    name, namespace = f"app-{number}", _namespace(number)
    ports = [{"name": "main", "port": 8080, "targetPort": "main"}]
    names = [f"{name}-{index}" for index in range(SERVICES_A_RELEASE)]
    resources = [_service(namespace, each, name, ports, clusterIP="None") for each in names]
    resources += [_thing("ServiceAccount", namespace, name), _deployment(namespace, name)]
    owner = {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace}
    yield from ({**r, "metadata": {**r["metadata"], "annotations": owner}} for r in resources)
    yield from _pods(namespace, name)
    yield from (_slice(namespace, each, number, {"main": 8080}) for each in names)
    has_failed = number % _FAILED == 0
    own = hooks(namespace, name, "hook-succeeded" if has_failed else "before-hook-creation")
    yield _record(namespace, name, "failed" if has_failed else "deployed", resources, own)
    if has_failed:
        yield {**own[-1], "spec": {**own[-1]["spec"], "suspend": True}}


def on_top(releases: int) -> Iterator[Json]:
    """The controller, which names all the exposed ports, and then the webhooks."""
    exposed = {_FIRST_PORT + number: number for number in range(0, releases, _EXPOSED)}
    entries = {
        str(port): f"{_namespace(n)}/app-{n}-{'0' if n % _MISROUTED else 'gone'}:8080"
        for port, n in exposed.items()
    }
    door = _deployment("edge", "door")
    door["spec"]["template"]["spec"]["containers"][0].update(
        image="registry.k8s.io/ingress-nginx/controller:v1.15.1",
        args=["/nginx-ingress-controller", "--tcp-services-configmap=edge/streams"],
    )
    ports = [{"name": f"tcp-{port}", "port": port} for port in exposed]
    yield from (door, _thing("ConfigMap", "edge", "streams", data=entries))
    yield _service("edge", "door", "door", ports, externalIPs=["10.22.76.200"])
    yield _slice("edge", "door", releases, {f"tcp-{port}": port for port in exposed})
    for number in range(0, releases, _WEBHOOK):
        yield from (*_webhooks_backend(number), _webhook(number))


def _namespace(number: int) -> str:
    return "shared" if number % 2 else f"team-{number}"


def _thing(kind: str, namespace: str, name: str, **rest: Any) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    metadata.update({key: rest.pop(key) for key in ("labels", "annotations") if key in rest})
    return {"apiVersion": f"{_GROUPS.get(kind, '')}v1", "kind": kind, "metadata": metadata, **rest}


def _service(namespace: str, name: str, app: str, ports: list[Json], **spec: Any) -> Json:
    spec.update(selector={"app": app}, ports=[dict(port) for port in ports])
    return _thing("Service", namespace, name, labels={"app": app}, spec=spec)


def _pod(name: str) -> Json:
    container = {
        "name": "main",
        "image": f"images.test/{name}:1",
        "ports": [{"name": "main", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}],
    }
    return {"serviceAccountName": name, "containers": [container]}


def _deployment(namespace: str, name: str) -> Json:
    template = {"metadata": {"labels": {"app": name}}, "spec": _pod(name)}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _thing("Deployment", namespace, name, spec=spec)


def _pods(namespace: str, name: str) -> Iterator[Json]:
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name}
    for suffix in "ab":
        pod = _thing("Pod", namespace, f"{name}-{suffix}", labels={"app": name}, spec=_pod(name))
        pod["metadata"]["ownerReferences"] = [{**owner, "controller": True}]
        yield pod


def _slice(namespace: str, service: str, number: int, ports: dict[str, int]) -> Json:
    addresses = (str(IPv4Address("10.128.0.1") + 2 * number + index) for index in (0, 1))
    return _thing(
        "EndpointSlice",
        namespace,
        service,
        labels={"kubernetes.io/service-name": service},
        addressType="IPv4",
        ports=[{"name": name, "port": port} for name, port in ports.items()],
        endpoints=[{"addresses": [each], "conditions": {"ready": True}} for each in addresses],
    )


def hooks(namespace: str, name: str, policy: str) -> list[Json]:
    def hook(kind: str, weight: int, policy: str, **rest: Any) -> Json:
        stated = {"": "pre-install,pre-upgrade", "-weight": weight, "-delete-policy": policy}
        annotations = {f"helm.sh/hook{key}": str(value) for key, value in stated.items()}
        return _thing(kind, namespace, f"{name}-migrate", annotations=annotations, **rest)

    spec = {"template": {"spec": {**_pod(f"{name}-migrate"), "restartPolicy": "Never"}}}
    return [hook("ServiceAccount", -5, "before-hook-creation"), hook("Job", 0, policy, spec=spec)]


def _record(
    namespace: str, name: str, status: str, resources: list[Json], hooks: list[Json]
) -> Json:
    def written(bodies: list[Json]) -> str:
        return yaml.dump_all(bodies, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))

    def hook(body: Json) -> Json:
        stated = body["metadata"]["annotations"]
        return {
            "kind": body["kind"],
            "name": body["metadata"]["name"],
            "manifest": written([body]),
            "events": stated["helm.sh/hook"].split(","),
            "delete_policies": [stated["helm.sh/hook-delete-policy"]],
        }

    whole = {
        "info": {"last_deployed": "2026-01-05T09:00:00Z", "status": status},
        "manifest": written(resources),
        "hooks": [hook(each) for each in hooks],
    }
    packed = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(whole).encode(), mtime=0)))
    return _thing(
        "Secret",
        namespace,
        f"sh.helm.release.v1.{name}.v1",
        labels={"owner": "helm", "name": name, "status": status, "version": "1"},
        type="helm.sh/release.v1",
        data={"release": packed.decode()},
    )


def _webhooks_backend(number: int) -> Iterator[Json]:
    namespace = f"gate-{number}"
    ports = [{"name": "main", "port": 443, "targetPort": "main"}]
    yield from (_service(namespace, "hook", "hook", ports), _deployment(namespace, "hook"))
    if number % _DEAD_WEBHOOK:
        yield from (*_pods(namespace, "hook"), _slice(namespace, "hook", number, {"main": 8080}))


def _webhook(number: int) -> Json:
    configuration = admission_faults.objects(f"gate-{number}")[-1]
    (webhook,) = configuration["webhooks"]
    webhook["objectSelector"] = {"matchLabels": {"app": f"app-{number}"}}
    webhook["clientConfig"]["caBundle"] = _authority()
    # Nothing really answers here, and a dry run would find that out.
    webhook["failurePolicy"] = "Ignore" if number % _DEAD_WEBHOOK else "Fail"
    del webhook["timeoutSeconds"]
    return configuration


def _authority() -> str:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "made up")])
    span = now - timedelta(days=1), now + timedelta(days=365)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, *span).sign(
        key, hashes.SHA256()
    )
    return base64.b64encode(made.public_bytes(serialization.Encoding.PEM)).decode()
