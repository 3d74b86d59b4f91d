"""Kyverno's webhooks, flags and ConfigMap, which decide whether a request reaches a policy."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property

from kuberemedy.areas.admission.model import kinds as own
from kuberemedy.areas.admission.model.kyverno import installations, selecting
from kuberemedy.areas.admission.model.matching import Webhook, cel, rules, webhooks_of
from kuberemedy.areas.admission.model.matching.answers import YES, Answer, all_of, any_of
from kuberemedy.areas.admission.model.matching.requests import Request
from kuberemedy.areas.admission.model.matching.webhooks import NEVER_SENT
from kuberemedy.kube import kinds, services, workloads
from kuberemedy.kube.objects import Object, Objects, data_of, mappings, number, text
from kuberemedy.kube.shared import redaction

_CONFIGURATION = "kyverno-resource-validating-webhook-cfg"
_FOR_POLICIES = re.compile(r"(n?vpol\.)?validate\.kyverno\.svc")
_FOR_OTHER_KINDS = re.compile(r"n?(g|m|iv)pol\.")
_CHART_SKIPS = ("kube-node-lease", "kube-public", "kube-system", "kyverno")
# The releases in which the reading of exceptions changed, and the first whose source was not read.
_CHANGES = ((1, 10, 0), (1, 11, 0), (1, 13, 0), (1, 14, 0), (1, 14, 1), (1, 17, 2), (1, 19, 0))
_NOT_KNOWN = (1, 20, 0)


def is_kyverno(webhook: Webhook) -> bool:
    return "kyverno" in f"{webhook.name} {webhook.configuration.name}"


class Setup:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.webhooks = [
            each
            for each in webhooks_of(objects)
            if each.kind == own.VALIDATING and _is_for_resources(each)
        ]
        found = filter(None, map(installations.controller, workloads.every(objects)))
        admitting = ((each.workload, each.container) for each in found if each.role == "admission")
        self._controller = next(admitting, None)
        self._is_up = cache(self._availability)

    @property
    def version(self) -> tuple[int, ...] | None:
        image = text(self._controller[1], "image") if self._controller else ""
        tag = re.search(r"kyverno:v?(\d{1,3})\.(\d{1,3})\.(\d{1,3})", image)
        return tuple(map(int, tag.groups())) if tag else None

    @property
    def is_newer_than_known(self) -> bool:
        return self.version is not None and self.version >= _NOT_KNOWN

    @cached_property
    def config_map(self) -> Object | None:
        homes = [each.service.namespace for each in self.webhooks if each.service]
        name = "kyverno"
        if self._controller:
            workload, container = self._controller
            homes.append(workload.object.namespace)
            name = workload.environment(container).get("INIT_CONFIG", name)

        def rank(each: Object) -> tuple[bool, ...]:
            return each.namespace in homes, each.name == name, "resourceFilters" in data_of(each)

        maps = [each for each in self.objects.of(kinds.CONFIG_MAP) if any(rank(each)[1:])]
        return max(maps, key=rank, default=None)

    @property
    def wants_a_list(self) -> bool:
        """Whether this release reads `webhooks` in its ConfigMap as a list."""
        return self.version is not None and self.version <= (1, 13, 0)

    @property
    def misreads_webhooks(self) -> bool:
        written = self._json("webhooks")
        return bool(self.version and written) and isinstance(written, list) != self.wants_a_list

    @property
    def broken_entries(self) -> list[str]:
        """Those that must be JSON, and are not."""
        keys = (key for key in ("webhooks", "matchConditions") if self._json(key) == {})
        kept = {key: self._entry(key).strip() for key in keys}
        return [k for k, v in kept.items() if v and redaction.REDACTED not in v and v != "{}"]

    @property
    def is_installed(self) -> bool:
        return bool(self.webhooks or self._controller or self.config_map)

    @property
    def exempts_accounts(self) -> bool:
        """Whether it skips any account, apart from the nodes that the chart skips."""
        keys = ("excludeGroups", "excludeUsernames", "excludeRoles", "excludeClusterRoles")
        is_conditional = any("userInfo" in str(each.conditions) for each in self.webhooks)
        return is_conditional or any(self._entry(key) not in ("", "system:nodes") for key in keys)

    def exemption(self, exception: Object, *matches: Answer) -> Answer:
        """Whether a PolicyException lets the request pass, given whether its parts match."""
        applies = all_of([*matches, self._reads(exception)])
        if applies.holds is None:
            return Answer(None, f"{exception} may exempt the object: {applies.reason}")
        return Answer(applies.holds, f"{exception} exempts the object" if applies.holds else "")

    def _reads(self, exception: Object) -> Answer:
        if not self._controller:
            return Answer(None, "it is not known whether Kyverno has exceptions enabled")
        workload, container = self._controller
        flags = workloads.flags(workload.words(container))
        versions = [self.version] if self.version and not self.is_newer_than_known else _CHANGES
        answers = {_counts(exception, flags, each, self.objects.time) for each in versions}
        if len(answers) > 1:
            return Answer(None, "it is not known which exceptions this release of Kyverno reads")
        return Answer(answers.pop())

    def checks(self, request: Request, *, is_cel: bool, is_new: bool = False) -> Iterator[Answer]:
        """Kyverno has not yet registered its webhook for a policy that `is_new`."""
        is_seen = self.objects.has_all(own.VALIDATING, kinds.DEPLOYMENT, kinds.CONFIG_MAP)
        if not self.is_installed and is_seen:
            yield Answer(False, "Kyverno is not installed")
            return
        alike = [each for each in self.webhooks if ("vpol" in each.name) == is_cel]
        if self.webhooks and not is_new:
            yield self._is_called(alike or self.webhooks, request)
        elif self.objects.server and is_seen and not is_new:
            yield Answer(False, "Kyverno has no webhook for resources")
        elif self._controller and number(self._controller[0].object.spec, "replicas") == 0:
            yield Answer(False, "Kyverno is scaled to zero, so it registers no webhook")
        elif request.kind.group == own.GROUP:
            yield NEVER_SENT
        else:
            yield self._would_be_called(request)
        yield self._passes_filters(request)
        yield self._passes_accounts(request)

    def _is_called(self, webhooks: list[Webhook], request: Request) -> Answer:
        answers = [all_of([w.receives(request, self.objects), self._is_up(w)]) for w in webhooks]
        # Prefer the reason of a webhook that has a rule for the request.
        reason = min((each.reason for each in answers), key=lambda r: r.startswith("no rule"))
        found = any_of(answers, reason)
        reworded = re.sub("^its ", "the webhook's ", found.reason)
        return Answer(found.holds, re.sub("^no rule", "no rule of Kyverno's webhooks", reworded))

    def _availability(self, webhook: Webhook) -> Answer:
        if webhook.fails_closed:
            return YES
        ref = webhook.service
        service = self.objects.get(kinds.SERVICE, ref.namespace, ref.name) if ref else None
        port = services.find_port(service, str(ref.port), "TCP") if ref and service else None
        ends = services.endpoints(service, port, self.objects) if service and port else None
        is_gone = bool(ref and not service and self.objects.has_all(kinds.SERVICE))
        if is_gone or (ends is not None and not any(each.is_ready for each in ends)):
            return Answer(False, "Kyverno is down, and its webhook's failurePolicy is Ignore")
        return Answer(True, "only while Kyverno answers: its failurePolicy is Ignore")

    def _would_be_called(self, request: Request) -> Answer:
        """Kyverno registers its webhooks as it starts, with the selectors of its ConfigMap."""
        settings = {} if self.misreads_webhooks else self._json("webhooks")
        settings = next(iter(settings), {}) if isinstance(settings, list) else settings
        extra = mappings({"all": self._json("matchConditions")}, "all")
        selected = rules.by_selectors(settings, request, self.objects)
        found = all_of([*selected, cel.conditions_hold(extra, request, fails_closed=True)])
        return Answer(found.holds, re.sub("^its ", "the webhook's ", found.reason))

    def _passes_filters(self, request: Request) -> Answer:
        written = self._entry("resourceFilters")
        place = request.selected_namespace
        is_missing = not self.config_map and not self.objects.has_all(kinds.CONFIG_MAP)
        if is_missing or written == redaction.REDACTED:
            hint = f", and its chart's defaults skip {place}" if place in _CHART_SKIPS else ""
            return Answer(None, f"Kyverno's resourceFilters were not read{hint}")
        # Kyverno tries the request's own namespace and name, and then its object's.
        asked = [(place, "" if request.by_collection else request.name or "")]
        asked.append((request.namespace, request.name or ""))
        for entry in re.findall(r"\[([^\[\]]*)\]", written):
            kind, namespace, name = [*entry.split(","), "", ""][:3]
            is_kind = selecting.names_kind(kind, request.kind, request.version, request.subresource)
            if entry.count(",") > 2 or not is_kind:
                continue
            is_by_own_name = request.is_for_a_namespace and selecting.fits(namespace, place)
            if is_by_own_name or any(all(map(selecting.fits, (namespace, name), a)) for a in asked):
                return Answer(False, f"Kyverno's resourceFilters skip [{entry}]")
        return YES

    def _passes_accounts(self, request: Request) -> Answer:
        if request.user is None:
            return Answer(None, "Kyverno skips some accounts") if self.exempts_accounts else YES
        own_names = {"excludeUsernames": [request.user.name], "excludeGroups": request.user.groups}
        fitting = [
            entry
            for key, names in own_names.items()
            for entry in map(str.strip, self._entry(key).split(","))
            if any(selecting.fits(entry.lstrip("! "), name) for name in names)
        ]
        if fitting and not any(entry.startswith("!") for entry in fitting):
            return Answer(False, f"Kyverno's ConfigMap excludes {fitting[0]}")
        return YES

    def _entry(self, key: str) -> str:
        return text(data_of(self.config_map), key)

    def _json(self, key: str) -> object:
        try:
            return json.loads(self._entry(key))
        except (ValueError, RecursionError):
            return {}


def _counts(
    exception: Object, flags: dict[str, str], version: tuple[int, ...], now: datetime | None
) -> bool:
    """Whether that release, with these flags, applies the exception."""
    default = "true" if (1, 11) <= version < (1, 13) else "false"
    is_on = flags.get("enablePolicyException", default).lower() in ("true", "t", "1")
    place = flags.get("exceptionNamespace", "")
    if exception.group != own.CEL_EXCEPTION.group:
        everywhere = ("*",) if version >= (1, 13) else ("", "*")
        return is_on and place in (*everywhere, exception.namespace)
    with suppress(ValueError, TypeError):
        end = datetime.fromisoformat(text(exception.spec, "expiresAt"))
        if version >= (1, 19) and now and end < now:
            return False
    is_in_place = version < (1, 17, 2) or place in ("", "*", exception.namespace)
    return (is_on or version == (1, 14, 0)) and is_in_place


def _is_for_resources(webhook: Webhook) -> bool:
    if webhook.configuration.name == _CONFIGURATION or _FOR_POLICIES.match(webhook.name):
        return not _FOR_OTHER_KINDS.match(webhook.name)
    # Its other configurations check its own kinds.
    groups = {group for rule in webhook.rules for group in rule.groups}
    is_own = re.search("kyverno-.*-webhook-cfg", webhook.configuration.name)
    return is_kyverno(webhook) and not is_own and not any("kyverno" in g for g in groups)
