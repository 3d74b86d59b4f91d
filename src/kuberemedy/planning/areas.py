"""The list of areas."""

from collections.abc import Iterable
from importlib import import_module

from kuberemedy.core.area import Area
from kuberemedy.core.errors import InputError
from kuberemedy.core.kinds import Kind

# In the order in which they are fixed. Each module has an `AREA`.
MODULES = {
    "health": "kuberemedy.areas.health.area",
    "firewall": "kuberemedy.areas.firewall.area",
    "node": "kuberemedy.areas.node.area",
    "certificates": "kuberemedy.areas.certificates.area",
    "etcd": "kuberemedy.areas.etcd.area",
    "control-plane": "kuberemedy.areas.control_plane.area",
    "network": "kuberemedy.areas.network.area",
    # It needs etcd, and a blocking webhook would refuse the changes of the areas below.
    "admission": "kuberemedy.areas.admission.area",
    "ingress": "kuberemedy.areas.ingress.area",
    "hooks": "kuberemedy.areas.hooks.area",
}
# These find causes. Only health shows whether the cluster works, before a repair and after it.
_WITH_HEALTH = {"node", "certificates", "control-plane", "network"}


def names(only: Iterable[str] = ()) -> list[str]:
    wanted = {name.strip() for item in only for name in item.split(",")}
    if unknown := sorted(wanted - set(MODULES)):
        raise InputError(f"There is no area {unknown[0]!r}. The areas: {', '.join(MODULES)}.")
    wanted |= {"health"} if wanted & _WITH_HEALTH else set()
    return [name for name in MODULES if name in wanted or not wanted]


def load(name: str) -> Area:
    area: Area = import_module(MODULES[name]).AREA
    return area


def every(only: Iterable[str] = ()) -> list[Area]:
    return [load(name) for name in names(only)]


def kinds(only: Iterable[str] = ()) -> list[Kind]:
    return [kind for area in every(only) for kind in area.kinds]
