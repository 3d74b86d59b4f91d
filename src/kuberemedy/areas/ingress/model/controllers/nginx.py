"""ingress-nginx: a flag names a ConfigMap, and each entry of that is a port."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kuberemedy.areas.ingress.model import hops
from kuberemedy.areas.ingress.model.controllers.base import (
    NGINX_FLAGS,
    Controller,
    Goal,
    Route,
    Value,
)
from kuberemedy.areas.ingress.model.exposures import Port, Target, is_port
from kuberemedy.areas.ingress.model.hops import Hop
from kuberemedy.kube import edits, kinds, owners, services
from kuberemedy.kube.edits import Dependants, ObjectChange, Ref
from kuberemedy.kube.objects import Object, data_of, number, text
from kuberemedy.kube.workloads import protocol_of

GRAMMAR = 'Write an entry as "PORT": NAMESPACE/SERVICE:PORT[:PROXY[:PROXY]].'
_OWN_PORTS = {
    "http-port": 80,
    "https-port": 443,
    "ssl-passthrough-proxy-port": 442,
    "default-server-port": 8181,
    "profiler-port": 10245,
    "status-port": 10246,
    "stream-port": 10247,
    "healthz-port": 10254,
}


@dataclass(frozen=True)
class Entry:
    target: Target
    decodes: bool = False
    encodes: bool = False
    # What follows the port and has no effect.
    ignored: str = ""

    @classmethod
    def parse(cls, written: str, protocol: str) -> "Entry | None":
        found = re.fullmatch(r"([^/:\s]+)/([^/:\s]+):([^:\s]+)((?::[^:]*)*)", written)
        if not found:
            return None
        rest = found[4].split(":")[1:]
        is_proxy = [protocol == "TCP" and word.upper() == "PROXY" for word in rest]
        # With a fifth field, the controller no longer reads the fourth.
        used = is_proxy[: 2 if len(rest) == 2 else 1] + [False] * len(rest)
        ignored = [word for word, is_used in zip(rest, used, strict=False) if word and not is_used]
        return cls(Target(*found.groups()[:3]), any(used[:1]), any(used[1:2]), ":".join(ignored))

    def __str__(self) -> str:
        fields = ["PROXY" if is_on else "" for is_on in (self.decodes, self.encodes)]
        return ":".join([str(self.target), *fields]).rstrip(":")


class Nginx(Controller):
    product = "ingress-nginx"
    chart = "ingress-nginx"
    sets_proxy = True
    ranges_value = ("controller", "service", "loadBalancerSourceRanges")

    def reserved(self) -> set[int]:
        own = {number(self.flags, flag) or port for flag, port in _OWN_PORTS.items()}
        return own | {number(self.flags.get("validating-webhook", "").rpartition(":")[2]) or 0}

    def setting(self, name: str) -> str | None:
        """A value of its main ConfigMap. None if that ConfigMap was not read."""
        found = self._named("configmap")
        is_seen = found or "configmap" not in self.flags or self.objects.has_all(kinds.CONFIG_MAP)
        return text(data_of(found), name) if is_seen else None

    def config_map(self, protocol: str) -> Object | None:
        """The ConfigMap that the flag names or, with no flag, one that is clearly meant for it."""
        if self.flags.get(NGINX_FLAGS[protocol]):
            return self._named(NGINX_FLAGS[protocol])
        others = self.objects.of(kinds.CONFIG_MAP, self.object.namespace)
        return next((each for each in others if self._is_meant_for(each) == protocol), None)

    def named_config_map(self, protocol: str) -> str:
        return self.flags.get(NGINX_FLAGS[protocol], "")

    def flag_faults(self) -> Iterator[Hop]:
        """A wrong flag leaves the controller with no ports, so no path would show it."""
        for protocol in filter(self.named_config_map, NGINX_FLAGS):
            if (hop := self._flag(protocol, None)).id:
                yield hop

    def ports(self) -> list[Port]:
        return [
            Port(protocol, int(key))
            for protocol in NGINX_FLAGS
            for key in data_of(self.config_map(protocol))
            if is_port(key)
        ]

    def faults(self) -> Iterator[Hop]:
        if "global-configuration" in self.flags:
            yield self.foreign_flag("-global-configuration", "F5 NGINX")
        for flag in NGINX_FLAGS.values():
            if any(word.partition("=")[0] == f"-{flag}" for word in self.words):
                message = f"{self.object} exits at start, because -{flag} has only one dash"
                yield hops.broken("flag", "ingress.flag-invalid", message, f"Write --{flag}.")
        if "," in (watched := self.flags.get("watch-namespace", "")):
            message = (
                f"{self.object} has --watch-namespace={watched}, which takes only one namespace"
            )
            remedy = "For several namespaces, use --watch-namespace-selector."
            yield hops.broken("watch", "ingress.namespace-not-watched", message, remedy)

    def route(self, listen: Port, wanted: Target | None) -> Route:
        config_map, route = self.config_map(listen.protocol), Route()
        route.hops.append(self._flag(listen.protocol, config_map))
        if listen.number in self.reserved():
            message = (
                f"{self.object} keeps port {listen.number} for itself, and skips an entry for it"
            )
            remedy = "Use another port, or point the Service's targetPort at another one."
            route.hops.append(hops.broken("entry", "ingress.port-reserved", message, remedy))
        key = self._key(listen)
        if config_map is None or key not in data_of(config_map):
            route.hops.append(self._no_entry(listen, config_map))
        else:
            route.holder, route.source = config_map, f'"{key}" of {config_map}'
            self._read_entry(route, listen, text(data_of(config_map), key))
        seen = [t.namespace for t in ([wanted] if wanted else route.targets)]
        watched = self.flags.get("watch-namespace", "")
        for name in dict.fromkeys([*seen, config_map.namespace] if config_map else seen):
            route.hops += self.watches(name, watched, "--watch-namespace")
        if listen.protocol == "UDP" and self.setting("proxy-stream-responses") in ("", "1"):
            route.hops.append(self._one_reply(listen))
        return route

    def listen_port(self, public: Port) -> Port:
        """The chart always listens on the public port. Without Helm, avoid the node's sshd."""
        is_taken = public == Port("TCP", 22) and self.workload and self.workload.on_host_network
        if not is_taken or self.owner.release:
            return public
        used = {port.number for port in self.ports()}
        return Port("TCP", next(n for n in range(2022, 65536) if n not in used))

    def port_name(self, public: Port) -> str:
        names = (text(port, "name") for port in (self.workload.ports if self.workload else ()))
        found = (re.fullmatch(r"(.*?-|)\d+-(tcp|udp)", name) for name in names)
        prefix = next((each[1] for each in found if each), "")
        return f"{prefix}{public.number}-{public.protocol.lower()}"

    def opening(self, goal: Goal, route: Route) -> list[ObjectChange]:
        protocol, key = goal.listen.protocol, self._key(goal.listen)
        config_map, flag = self.config_map(protocol), NGINX_FLAGS[protocol]
        entry = self._entry(goal, route)
        made = edits.setting(config_map and config_map.body, ["data", key], entry)
        if config_map:
            ref = Ref.to(config_map, kinds.CONFIG_MAP)
            changes = self.change(config_map, kinds.CONFIG_MAP, made)
        else:
            namespace, _, name = (self.flags.get(flag) or self._new_name(protocol)).partition("/")
            ref = Ref("v1", "ConfigMap", "configmaps", namespace, name)
            metadata = {"name": name, "namespace": namespace, **owners.adoption(self.object)}
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
            changes = [ObjectChange(ref, made, body, heir=owners.manager(self.object))]
        if self.flags.get(flag):
            return changes
        knows_own = self.workload and self.workload.environment(self.container).get("POD_NAMESPACE")
        namespace = "$(POD_NAMESPACE)" if knows_own == ref.namespace else ref.namespace
        dependants = Dependants(ref, [*data_of(config_map), key])
        added = self.argument(f"--{flag}={namespace}/{ref.name}")
        return changes + self.change_workload([replace(e, dependants=dependants) for e in added])

    def closing(self, listen: Port, route: Route, *, keep_flag: bool) -> list[ObjectChange]:
        config_map = route.holder
        if config_map is None:
            return []
        made = edits.setting(config_map.body, ["data", self._key(listen)], None)
        changes = self.change(config_map, kinds.CONFIG_MAP, made)
        if keep_flag or len(data_of(config_map)) > 1:
            return changes
        prefix = f"--{NGINX_FLAGS[listen.protocol]}="
        return changes + self.without([w for w in self.written_words if w.startswith(prefix)])

    def values(self, listen: Port, goal: Goal | None, route: Route) -> list[Value]:
        section, key = listen.protocol.lower(), str(listen.number)
        entry = self._entry(goal, route) if goal else None
        return [([section, key], entry), (["controller", section, key], None)]

    def _entry(self, goal: Goal, route: Route) -> str:
        same = (t for t in route.targets if self.is_same(t, goal.target, goal.listen.protocol))
        return str(Entry(next(same, goal.target), goal.decodes, goal.encodes))

    def _named(self, flag: str) -> Object | None:
        namespace, _, name = self.flags.get(flag, "").partition("/")
        return self.objects.get(kinds.CONFIG_MAP, namespace, name)

    def _new_name(self, protocol: str) -> str:
        """Under Helm it must be the chart's name for it, so that the next upgrade adopts it."""
        name = f"{protocol.lower()}-services"
        if self.owner.release:
            # Its deployment is FULLNAME-controller, unless controller.name says otherwise.
            full, _, last = self.object.name.rpartition("-")
            elected = self.flags.get("election-id", "").removesuffix("-leader")
            is_renamed = last != "controller" and self.object.name.startswith(f"{elected}-")
            name = f"{elected if is_renamed else full or last}-{protocol.lower()}"
        elif self.objects.get(kinds.CONFIG_MAP, self.object.namespace, name):
            name = f"{self.object.name}-{name}"
        return f"{self.object.namespace}/{name}"

    def _key(self, listen: Port) -> str:
        keys = data_of(self.config_map(listen.protocol))
        return next((k for k in keys if is_port(k) and int(k) == listen.number), str(listen.number))

    def _is_meant_for(self, config_map: Object) -> str | None:
        if self.owner.release:
            return next((p for p in NGINX_FLAGS if self._new_name(p) == config_map.key), None)
        users = (w for k in kinds.WORKLOADS for w in self.objects.of(k, config_map.namespace))
        in_a_flag = re.compile(rf"-configmap=\S*/{re.escape(config_map.name)}'")
        if any(in_a_flag.search(str(each.spec)) for each in users):
            return None
        if named := re.search(r"\b(tcp|udp)-services\b", config_map.name):
            return named[1].upper()
        entries = [is_port(k) and Entry.parse(text(v), "") for k, v in data_of(config_map).items()]
        if not entries or not all(entries) or not isinstance(entries[0], Entry):
            return None
        service = entries[0].target.service_in(self.objects)
        offered = {protocol_of(port) for port in services.ports(service)} if service else set()
        return "UDP" if offered == {"UDP"} or "udp" in config_map.name else "TCP"

    def _flag(self, protocol: str, config_map: Object | None) -> Hop:
        flag = NGINX_FLAGS[protocol]
        value = self.flags.get(flag, "")
        if not value:
            unread = f", so nothing reads {config_map}" if config_map else ""
            message = f"{self.object} has no --{flag}{unread}"
            if self.runs_a_script:
                remedy = "Add the flag by hand, because the container's command is a shell script."
                return hops.broken("flag", "ingress.flag-missing", message, remedy)
            return hops.fixable("flag", "ingress.flag-missing", message)
        variable = re.search(r"\$\((\w+)\)", value)
        has_env_from = self.container.get("envFrom")
        if variable and (has_env_from or f"'{variable[1]}'" in str(self.container)):
            message = f"--{flag}={value} of {self.object} takes {variable[1]} from another object"
            return hops.unknown("flag", message, stops=True)
        if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", value):
            unset = f" (the container has no variable {variable[1]})" if variable else ""
            message = f"--{flag}={value} of {self.object} is not NAMESPACE/NAME{unset}"
            remedy = f"Write --{flag}=NAMESPACE/NAME."
            return hops.broken("flag", "ingress.flag-invalid", message, remedy)
        return Hop("flag", f"{self.object} has --{flag}={value}")

    def _no_entry(self, listen: Port, config_map: Object | None) -> Hop:
        named = self.flags.get(NGINX_FLAGS[listen.protocol])
        if config_map is None and named and not self.objects.has_all(kinds.CONFIG_MAP):
            what = f"ConfigMap {named}"
            return hops.unread("entry", what, self.objects, kinds.CONFIG_MAP, stops=True)
        message = f"no ConfigMap of {self.object} has an entry for {listen}"
        if config_map:
            message = f'{config_map} has no entry "{listen.number}"'
        elif named:
            message = f"ConfigMap {named}, which the flag names, does not exist"
        return hops.fixable("entry", "ingress.entry-missing", message)

    def _read_entry(self, route: Route, listen: Port, written: str) -> None:
        entry = Entry.parse(written, listen.protocol)
        if entry is None:
            message = f"{route.source} is {written!r}, not NAMESPACE/SERVICE:PORT"
            route.hops.append(hops.fixable("entry", "ingress.entry-invalid", message, GRAMMAR))
            return
        route.targets, route.decodes, route.encodes = [entry.target], entry.decodes, entry.encodes
        route.hops.append(Hop("entry", f"{route.source} is {written}"))
        if entry.ignored:
            message = f"{route.source} has {entry.ignored!r} after its port, which has no effect"
            remedy = f"{GRAMMAR} PROXY works only for TCP."
            route.hops.append(hops.warning("entry", "ingress.entry-ignored-part", message, remedy))

    def idle_limit(self) -> Iterator[Hop]:
        limit = self.setting("proxy-stream-timeout")
        if limit is not None and re.fullmatch(r"(([1-5]?\d?\d|600)s?|[1-9]m|10m)?", limit):
            idle = f"an SSH session that is idle for {limit or '600s'}"
            message = f"{self.object} will close {idle} (proxy-stream-timeout)"
            remedy = "Set ServerAliveInterval in the SSH client, or raise proxy-stream-timeout."
            yield Hop("idle", message, "note", "ingress.idle-timeout", remedy)

    def _one_reply(self, listen: Port) -> Hop:
        message = (
            f"{self.object} has proxy-stream-responses 1, which will break any protocol on"
            f" {listen} that sends several replies (DNS sends one)"
        )
        remedy = (
            "Raise proxy-stream-responses in the controller's ConfigMap, which affects all UDP"
            " ports. Or give this port its own LoadBalancer Service."
        )
        return Hop("replies", message, "note", "ingress.udp-one-reply", remedy)
