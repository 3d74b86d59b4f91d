"""Aggregated APIs and conversion webhooks: the other servers that the API server depends on."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from kuberemedy.areas.admission.checks.reporting import finding
from kuberemedy.areas.admission.checks.webhooks import backends, errors
from kuberemedy.areas.admission.checks.webhooks.backends import Backend, Fault
from kuberemedy.areas.admission.model.kinds import API_SERVICE
from kuberemedy.areas.admission.model.matching import Webhook
from kuberemedy.core.findings import Finding
from kuberemedy.core.kinds import Kind
from kuberemedy.core.probes import ApiProbe
from kuberemedy.kube import definitions, kinds, services, workloads
from kuberemedy.kube.objects import Json, Object, Objects, condition, mapping, text, texts

_PRODUCT_LABELS = ("app", "k8s-app", "app.kubernetes.io/name", "app.kubernetes.io/instance")


@dataclass(frozen=True)
class DeadApi:
    item: Object
    fault: Fault
    # Its Service and its workload are both gone.
    is_orphan: bool

    @property
    def group_version(self) -> str:
        return f"{text(self.item.spec, 'group')}/{text(self.item.spec, 'version')}"

    @property
    def finding(self) -> Finding:
        name = "admission.api-service-orphaned" if self.is_orphan else "admission.api-service-down"
        summary = (
            f"The APIService {self.item.name} is down, so requests for {self.group_version} fail"
            f" and no namespace can be deleted, because {self.fault.cause}."
        )
        available = condition(self.item.status, "Available")
        evidence = [f"{text(available, 'reason')}: {text(available, 'message')[:400]}"]
        evidence = [
            *(evidence if available else []),
            *(self.fault.pod.evidence if self.fault.pod else []),
        ]
        subject = f"APIService/{self.item.name}"
        return finding(name, "error", subject, summary, self.fault.remedy, evidence)


def aggregated(objects: Objects) -> list[Object]:
    return [each for each in objects.of(API_SERVICE) if mapping(each.spec, "service")]


def dead_apis(objects: Objects) -> Iterator[DeadApi]:
    """The API server tries each itself, so its verdict counts. The objects only say why."""
    for item in aggregated(objects):
        available, ref = condition(item.status, "Available"), mapping(item.spec, "service")
        faults = _faults(API_SERVICE, item, ref, objects)
        down = [each for each in faults if each.state == "down"]
        if available.get("status") == "true" or not (available or (down and objects.is_whole)):
            continue
        namespace, name = text(ref, "namespace"), text(ref, "name")
        is_gone = objects.has_all(kinds.SERVICE) and not objects.get(kinds.SERVICE, namespace, name)
        if is_gone:
            yield _without_a_service(item, namespace, name, objects)
            continue
        unreached = Fault(
            "down",
            f"the API server gets no answer from its Service {namespace}/{name}",
            "Check that its pods run, and that the control plane can reach their port.",
        )
        known = (*down, *(each for each in faults if each.state == "doubt"))
        yield DeadApi(item, next(iter(known), unreached), is_orphan=False)


def probes(objects: Objects) -> Iterator[ApiProbe]:
    """A list in any version but the stored one goes through the conversion webhook."""
    for item, _ in _converted(objects):
        yield from _listings(item)


def conversions(objects: Objects) -> Iterator[Finding]:
    for item, ref in _converted(objects):
        versions = {*definitions.served(item), *texts(item.status, "storedVersions")}
        faults = _faults(kinds.DEFINITION, item, ref, objects) if ref else []
        down = [*(each for each in faults if each.state == "down"), *_unconverted(item, objects)]
        if down and len(versions) > 1 and objects.is_whole:
            yield finding(
                "admission.conversion-down",
                "error",
                f"{item.kind}/{item.name}",
                f"The conversion webhook of {item.name} is down, so those objects cannot be read or"
                f" deleted in a version other than the stored one, because {down[0].cause}.",
                f"{down[0].remedy} Do not set the strategy to None: that converts nothing.",
                down[0].pod.evidence if down[0].pod else [],
            )


def servers(objects: Objects) -> Iterator[Object]:
    """The workloads behind both kinds."""
    pairs = [(each, mapping(each.spec, "service")) for each in aggregated(objects)]
    for item, ref in (each for each in (*pairs, *_converted(objects)) if each[1]):
        yield from (
            w.object for w in Backend.of(_as_webhook(API_SERVICE, item, ref), objects).workloads
        )


def _converted(objects: Objects) -> list[tuple[Object, Json]]:
    """Each with its Service, which is empty if the webhook is called by URL."""
    return [
        (each, mapping(each.spec, "conversion", "webhook", "clientConfig", "service"))
        for each in objects.of(kinds.DEFINITION)
        if text(each.spec, "conversion", "strategy") == "Webhook"
    ]


def _listings(definition: Object) -> list[ApiProbe]:
    kind, versions = definitions.kind_of(definition), definitions.served(definition)
    paths = ("/".join(quote(p, "") for p in (kind.group, v, kind.plural)) for v in versions)
    return [ApiProbe("GET", f"/apis/{path}?limit=1") for path in paths]


def _unconverted(definition: Object, objects: Objects) -> Iterator[Fault]:
    answers = list(filter(None, (objects.answers.get(each.key) for each in _listings(definition))))
    is_one_listed = any(each.status == 200 for each in answers)
    for answer in answers:
        if error := answer.message.partition("conversion webhook for ")[2]:
            cause, remedy = errors.explained(error)
            yield Fault("down", f"{cause} ({error.partition(' failed: ')[2][:300]})", remedy)
        # The API server waits far longer for this webhook than we do.
        elif answer.status == 0 and is_one_listed:
            cause, remedy = errors.explained("timed out")
            yield Fault("down", f"{cause} (a list timed out twice, in one version only)", remedy)


def _as_webhook(kind: Kind, item: Object, service: Json) -> Webhook:
    return Webhook(kind, item, {"name": item.name, "clientConfig": {"service": service}})


def _faults(kind: Kind, item: Object, service: Json, objects: Objects) -> list[Fault]:
    """The API server calls these just as it calls a webhook."""
    called = _as_webhook(kind, item, service)
    backend = Backend.of(called, objects)
    if backend.service is None and called.service and objects.has_all(kinds.SERVICE):
        cause = f"its Service {called.service.key} does not exist"
        return [Fault("down", cause, "Install the product again, or restore that Service.")]
    return list(backends.faults(called, backend, objects))


def _without_a_service(item: Object, namespace: str, name: str, objects: Objects) -> DeadApi:
    labels = {(key, value) for key, value in item.labels.items() if key in _PRODUCT_LABELS}
    others = objects.of(kinds.SERVICE, namespace)
    own = [
        each.object
        for each in workloads.every(objects, namespace)
        # Outside kube-system, whatever has no Service of its own may be its server.
        if (namespace != "kube-system" and not any(services.selects(s, each) for s in others))
        or name in each.object.name
        or each.object.name in name
        or name in each.labels.values()
        or labels & each.labels.items()
    ]
    cause = f"its Service {namespace}/{name} does not exist"
    if own or not objects.has_all(kinds.POD, *kinds.WORKLOADS):
        still = f", which may be for {own[0]}" if own else ""
        return DeadApi(item, Fault("down", cause, f"Restore the Service{still}."), is_orphan=False)
    remedy = (
        "If the product was uninstalled, `fix` saves the APIService and deletes it. Otherwise"
        " install the product again."
    )
    return DeadApi(item, Fault("down", f"{cause}, and neither does its workload", remedy), True)
