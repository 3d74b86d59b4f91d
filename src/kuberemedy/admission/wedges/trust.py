"""Whether the API server accepts the certificate that a webhook serves."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from kuberemedy.admission import certificates
from kuberemedy.admission.certificates import Certificate
from kuberemedy.admission.matching import Webhook
from kuberemedy.admission.wedges.backends import Backend
from kuberemedy.admission.wedges.faults import Fault
from kuberemedy.kube import kinds
from kuberemedy.kube.objects import Object, Objects, mappings, text

_INJECTION = re.compile(r"inject-(ca-from|apiserver-ca|cabundle)")
_FOR_ANOTHER_USE = re.compile("metric|client|etcd|db|sql|redis|proxy|upstream")
_REISSUE = "Reissue the certificate, and restart the webhook's pods."


@dataclass(frozen=True)
class _Served:
    secret: Object
    chain: list[Certificate]


def faults(webhook: Webhook, backend: Backend, objects: Objects, now: datetime) -> Iterator[Fault]:
    roots, ref = certificates.decoded(webhook.ca_bundle), webhook.service
    if ref and not backend.service:
        return
    host = f"{ref.name}.{ref.namespace}.svc" if ref else ""
    served = _served(backend, host, objects)
    is_public = not ref or (backend.service and backend.service.spec.get("externalName"))
    if not roots:
        if webhook.ca_bundle or not is_public:
            yield _no_bundle(webhook, _authority(served, host, objects, now), objects)
    elif served:
        judged = [list(_of_served(each, host, roots, objects, now)) for each in served]
        yield from min(judged, key=lambda found: [fault.state == "down" for fault in found])
    elif all(lapses := [certificates.lapse(root, now) for root in roots]):
        yield Fault("down", f"the certificate in its caBundle {lapses[0]}", _REISSUE)
    else:
        if all(certificates.is_expiring(root, now) for root in roots):
            yield _expiring("the certificate in its caBundle", roots[0])
        if ref:
            yield Fault("unseen", "its serving certificate is in no Secret that was read")


def _no_bundle(webhook: Webhook, authority: str, objects: Objects) -> Fault:
    what = "its caBundle " + ("holds no certificate" if webhook.ca_bundle else "is empty")
    configuration = webhook.configuration
    mark = next(filter(_INJECTION.search, configuration.annotations), "")
    is_stored = objects.server or text(configuration.body, "metadata", "uid")
    if not objects.is_whole or (not is_stored and (mark or _is_filled_later(webhook, objects))):
        return Fault("unseen", f"{what}, and may be filled in once it is installed")
    remedy = "Set caBundle to the CA that signed the serving certificate."
    if mark:
        source = configuration.annotations[mark]
        remedy += f" It has {mark}: {source}, so see that the CA injector runs and finds that."
    else:
        remedy += " If the chart has a Job that patches it in, run that again."
    return Fault("down", f"{what}, so its certificate is not trusted", remedy, ca_bundle=authority)


def _is_filled_later(webhook: Webhook, objects: Objects) -> bool:
    """A chart's Job names the configuration, or the chart has an empty Secret to be filled."""
    name, namespace = webhook.configuration.name, webhook.service and webhook.service.namespace
    beside = [each for each in objects.every() if each.namespace == namespace]
    return any(
        (each.kind == "Job" and f'={name}"' in json.dumps(each.spec, default=str))
        or (each.kind == "Secret" and not {"data", "stringData"} & set(each.body))
        for each in beside
    )


def _served(backend: Backend, host: str, objects: Objects) -> list[_Served]:
    """The certificates that may be the serving one: those for the host, if there are any."""
    found = []
    for pod in backend.workloads:
        # Kyverno mounts nothing: it reads the Secret of this name.
        names = [f"{host}.kyverno-tls-pair"]
        for volume in mappings(pod.spec, "volumes"):
            names.append(text(volume, "secret", "secretName"))
            names += (text(s, "secret", "name") for s in mappings(volume, "projected", "sources"))
        for name in names:
            if secret := objects.get(kinds.SECRET, pod.object.namespace, name):
                chains = certificates.in_secret(secret).items()
                found += [
                    _Served(secret, chain)
                    for key, chain in chains
                    if certificates.can_serve(chain[0]) and not re.match(r"ca\b", key)
                ]
    fitting = [each for each in found if certificates.is_for(each.chain[0], host)]
    return fitting or [each for each in found if not _FOR_ANOTHER_USE.search(each.secret.name)]


def _of_served(
    served: _Served, host: str, roots: list[Certificate], objects: Objects, now: datetime
) -> Iterator[Fault]:
    leaf, name = served.chain[0], f"its serving certificate, in {served.secret},"
    if not certificates.is_for(leaf, host):
        has = ", ".join(certificates.names(leaf)) or "none"
        what = f"{name} is not valid for the name {host} (its DNS SANs: {has})"
        yield Fault("down", what, f"Reissue it with {host} as a subject alternative name.")
    path = certificates.path(served.chain, roots)
    if not path:
        yield Fault(
            "down",
            f"{name} is signed by an unknown authority: no CA in its caBundle signed it",
            "Set caBundle to the CA that signed the serving certificate.",
            ca_bundle=_authority([served], host, objects, now),
        )
    for each in path or [leaf]:
        which = name if each is leaf else "the CA behind its caBundle"
        if lapse := certificates.lapse(each, now):
            yield Fault("down", f"{which} {lapse}", _REISSUE)
        elif certificates.is_expiring(each, now):
            yield _expiring(which, each)


def _expiring(which: str, certificate: Certificate) -> Fault:
    what = f"{which} expires on {certificate.not_valid_after_utc:%Y-%m-%d}"
    return Fault("expiring", what, "See that it is renewed before then.")


def _authority(served: list[_Served], host: str, objects: Objects, now: datetime) -> str:
    """A caBundle that would do, from the Secrets beside the serving certificate."""
    for each in (one for one in served if certificates.is_for(one.chain[0], host)):
        leaf, beside = each.chain[0], objects.of(kinds.SECRET, each.secret.namespace)
        known = [c for s in beside for chain in certificates.in_secret(s).values() for c in chain]
        roots = [c for c in known if c != leaf or leaf.issuer == leaf.subject]
        path = certificates.path(each.chain, roots)
        if path and not any(certificates.lapse(one, now) for one in path):
            return certificates.encoded(path[-1:])
    return ""
