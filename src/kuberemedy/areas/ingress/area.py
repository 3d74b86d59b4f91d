"""Examines the TCP and UDP ports of a snapshot's ingress controllers."""

import os
from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.ingress.checks import dockerfiles, existing, reporting, security_groups
from kuberemedy.areas.ingress.checks.paths import Path
from kuberemedy.areas.ingress.model import charts, discovery, fronts, kinds, values
from kuberemedy.areas.ingress.model.controllers.base import Controller
from kuberemedy.areas.ingress.model.exposures import Exposure
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.areas.ingress.repair import verification
from kuberemedy.areas.ingress.repair.sources import Sources
from kuberemedy.areas.ingress.repair.steps import Planner
from kuberemedy.areas.ingress.settings import Settings
from kuberemedy.core import variables, wording
from kuberemedy.core.area import Area, Examination, Files, FileType
from kuberemedy.core.errors import InputError
from kuberemedy.core.findings import Outcome
from kuberemedy.core.plan import Unfixed
from kuberemedy.core.probes import ApiProbe
from kuberemedy.core.snapshot import Snapshot
from kuberemedy.kube import files, manifests, pod_causes, services, view
from kuberemedy.kube.kinds import INGRESS
from kuberemedy.kube.objects import Objects

# Ports that do not answer take 3 s each, 16 at a time.
_MOST_TRIED = 48


def examine(snapshot: Snapshot) -> Examination:
    return _examined(snapshot)[0]


def probes(snapshot: Snapshot) -> Iterator[ApiProbe]:
    """Connections to the ports, and the logs of the controllers and backends that are down."""
    paths, objects = _examined(snapshot)[1], view.of(snapshot).objects
    yield from (probe for path in paths[:_MOST_TRIED] for probe in path.probes)
    controllers = discovery.find(objects).controllers
    backends = (target.service_in(objects) for path in paths for target in path.targets)
    pods = (pod for each in filter(None, backends) for pod in services.selected(each, objects)[:2])
    owners = [*(each.object for each in controllers), *(each.object for each in pods)]
    yield from pod_causes.log_probes(owners, objects)


def _examined(snapshot: Snapshot) -> tuple[Examination, list[Path]]:
    settings, seen, result = Settings.read(snapshot.variables), view.of(snapshot), Examination()
    exposures, objects = settings.exposures(), seen.objects
    given = values.read(snapshot.documents, seen.files, snapshot.files)
    if exposures:
        _require_known_values(snapshot, given)
    images = [each for each in snapshot.documents if dockerfiles.recognises(each.text)]
    result.findings += [*seen.unreadable, *reporting.dotted_numbers(snapshot.documents)]
    result.findings += (found for each in given for found in reporting.misplaced_ports(each))
    result.findings += (found for each in images for found in dockerfiles.findings(each))
    if snapshot.cluster and snapshot.cluster.error:
        return result, []
    found = discovery.find(objects)
    if not found.controllers and not objects.server and (rendered := charts.rendered(given)):
        objects = objects.overlaid(rendered)
        seen, found = replace(seen, objects=objects, files=objects), discovery.find(objects)
        result.assumptions.append("The chart is installed under its own name, with these values.")
    groups = security_groups.read(snapshot.documents)
    # If the user names ports, only those ports are checked.
    chosen = settings.ingress_controller
    listed = [] if exposures else discovery.named(found, chosen)
    planner = Planner(settings, Sources(snapshot, seen, given), groups)
    paths = [path for each in exposures for path in _plan(each, found, planner, result)]
    result.assumptions += _about_values(given, paths)
    for each in listed:
        ports = dict.fromkeys(each.ports())
        own = [Path(each, fronts.for_listen(each, port), groups=groups) for port in ports]
        own = [verification.with_probes(path, settings) for path in own]
        result.findings += existing.findings(each, own, found.controllers, snapshot.documents)
        paths += own
    if not exposures:
        if found.controllers and not listed:
            unknown = discovery.not_chosen(found, f"there is no controller {chosen}, only")
            result.findings.append(reporting.of_hop(unknown, chosen))
        result.findings += existing.unread_config_maps(objects, found.controllers)
        result.findings += existing.unattached_routes(objects, found.controllers)
    if not (found.controllers or objects.server):
        result.findings += existing.lone_routes(objects)
    result.findings += existing.unresolved_ports(listed, paths)
    served = {target.service for path in paths for target in path.targets}
    result.findings += reporting.http_ingresses(objects, served)
    if found.unsupported and not exposures:
        result.findings.append(existing.unsupported(found.unsupported))
        reason = "unsupported ingress controller"
        result.account += (Outcome("part", c, "not-checked", reason) for c in found.unsupported)
    result.checked += _checked(objects, paths, listed)
    result.checked += (f"The instructions in {each.name}." for each in images)
    return result, paths


def _require_known_values(snapshot: Snapshot, given: list[values.Values]) -> None:
    """Refuses a run whose only files are the values of other charts."""
    others = [v.file for v in given if not v.chart and os.path.abspath(v.file) in snapshot.files]
    if others and len(others) == len(snapshot.documents) and not snapshot.charts:
        raise InputError(
            f"{others[0]} does not look like the Helm values of ingress-nginx or Traefik, so"
            " nothing was changed. If it is the right file, add the line `tcp: {}` for"
            " ingress-nginx, or `providers: {}` for Traefik."
        )


def _plan(
    exposure: Exposure, found: discovery.Found, planner: Planner, result: Examination
) -> list[Path]:
    name, port = planner.settings.ingress_controller, exposure.port
    chosen = discovery.choose(found, planner.objects, port, name)
    if not isinstance(chosen, Hop):
        return [planner.plan(exposure, chosen, result)]
    if exposure.target is None and (candidates := discovery.named(found, name)):
        # A port is closed on every controller that has it.
        having = [c for c in candidates if fronts.for_public(c, port).listen in c.ports()]
        return [planner.plan(exposure, each, result) for each in having]
    if exposure.target or chosen.id != "ingress.controller-missing":
        result.findings.append(finding := reporting.of_hop(chosen, str(port)))
        result.unmended.append(Unfixed(host=None, finding=finding.key, reason=chosen.remedy))
    return []


def _about_values(given: list[values.Values], paths: list[Path]) -> Iterator[str]:
    for each in given if paths else ():
        if not any(values.is_of(each, path.controller) for path in paths):
            controller = paths[0].controller.object.key
            yield f"{each} does not seem to hold the values of {controller}, so it is not edited."
        elif each.is_guess:
            yield f"{each} holds the values of ingress-nginx. It has no key of another chart."


def _checked(objects: Objects, paths: list[Path], listed: list[Controller]) -> Iterator[str]:
    for controller in dict.fromkeys([*listed, *(path.controller for path in paths)]):
        ports = wording.listed(path.front.public for path in paths if path.controller is controller)
        yield f"Ingress controller {controller.object.key}: {ports or 'no TCP or UDP route'}."
    if ingresses := objects.of(INGRESS):
        yield f"Ingresses ({len(ingresses)}), for backends that do not speak HTTP."


AREA = Area(
    kinds=kinds.WANTED,
    files=Files(
        "Kubernetes objects, Helm values of ingress-nginx or Traefik, AWS security groups, or a"
        " Dockerfile",
        (
            FileType(lambda content: bool(manifests.kinds_in(content))),
            FileType(dockerfiles.recognises, dockerfiles.redacted),
            FileType(values.recognises, values.redacted, "helm-values"),
            FileType(security_groups.recognises),
        ),
    ),
    variables=(*variables.names_of(Settings), *view.VARIABLES),
    probes=probes,
    examine=examine,
    looks_for="ingress controller",
    executors={verification.KIND: verification.Exposer(), files.KIND: files.FileEditor()},
)
