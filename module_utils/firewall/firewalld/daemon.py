"""Finds the firewalld of this network namespace, and talks to it. Nothing here reloads it."""

import time
from contextlib import suppress
from typing import Any, Dict, List, Sequence

from ...agent.system import NodeError, network_namespace, own_process, which
from . import empty, items, rich
from .items import DIRECT_FIELDS, LISTS, Configuration, Edit
from .system_bus import Bus, RefusedError

_NAME, _PATH = "org.fedoraproject.FirewallD1", "/org/fedoraproject/FirewallD1"
GREETING_SECONDS = 10.0
_CALL_SECONDS = 30.0

# Before 0.9 a zone's settings come as a structure, and before 0.7 a service's do.
_ZONE_STRUCTURE = "(sssbsasa(ss)asba(ssss)asasasasa(ss)b)"
_ZONE_FIELDS = (
    "version", "short", "description", "unused", "target", "services", "ports", "icmp_blocks",
    "masquerade", "forward_ports", "interfaces", "sources", "rich_rules", "protocols",
    "source_ports", "icmp_block_inversion",
)  # fmt: skip
_SERVICE_FIELDS = ("version", "short", "description", "ports", "modules", "to", "protocols")
# What follows `add`, `remove` or `getAll` in a method's name, and the signature of the item.
_METHODS = {
    "port": ("Port", "ss"),
    "protocol": ("Protocol", "s"),
    "source": ("Source", "s"),
    "interface": ("Interface", "s"),
    "rich_rule": ("RichRule", "s"),
    "direct_chain": ("Chain", "sss"),
    "direct_rule": ("Rule", "sssias"),
    "passthrough": ("Passthrough", "sas"),
}


class Daemon:
    """Its `state` is absent, stopped, running, failed or silent, and `detail` says more."""

    def __init__(self) -> None:
        self.state, self.detail, self.version = "absent", "firewalld is not installed", ""
        self._bus = Bus()
        self._peer = ""
        has_process = own_process("firewalld")
        if not has_process and not which("firewalld"):
            return
        try:
            self._find()
            self._ask_state()
        except NodeError as error:
            if has_process or self._peer:
                self.state, self.detail = "silent", "firewalld runs, but {}".format(error)
            else:
                self.state, self.detail = "stopped", "firewalld is installed, but is not running"

    @property
    def answers(self) -> bool:
        return self.state in ("running", "failed")

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        self._bus.close()

    def _find(self) -> None:
        self._bus.connect(GREETING_SECONDS)
        try:
            peer = self._bus.ask_bus("GetNameOwner", _NAME)
        except RefusedError:
            raise NodeError("it is not on the system bus") from None
        with suppress(RefusedError):
            pid = str(self._bus.ask_bus("GetConnectionUnixProcessID", peer))
            # The bus may be shared with a system whose firewall is not ours.
            if network_namespace(pid) not in (None, network_namespace("self")):
                raise NodeError("the firewalld on the system bus is in another network namespace")
        self._peer = peer

    def _ask_state(self) -> None:
        get = "org.freedesktop.DBus.Properties.Get"
        give_up = time.monotonic() + GREETING_SECONDS
        state = self._bus.call(self._peer, _PATH, get, "ss", [_NAME, "state"])
        while state == "INIT" and time.monotonic() < give_up:
            time.sleep(0.1)
            state = self._bus.call(self._peer, _PATH, get, "ss", [_NAME, "state"])
        if state not in ("RUNNING", "FAILED"):
            raise NodeError("its state stays {}".format(state))
        self.version = self._bus.call(self._peer, _PATH, get, "ss", [_NAME, "version"])
        self._bus.seconds = _CALL_SECONDS
        self.state = state.lower()
        self.detail = "firewalld could not load its configuration" if state == "FAILED" else ""

    def _call(self, method: str, signature: str = "", *values: Any, path: str = _PATH) -> Any:
        return self._bus.call(self._peer, path, _NAME + "." + method, signature, values)

    def _call_if_known(self, method: str, *names: str) -> Any:
        try:
            return self._call(method, "s" * len(names), *names)
        except RefusedError as error:
            if error.is_unknown_method:
                return None
            raise

    def is_in_panic(self) -> bool:
        return bool(self._call("queryPanicMode"))

    def ipset_names(self) -> List[str]:
        return list(self._call("ipset.getIPSets"))

    def editable(self) -> Configuration:
        """The running zones, policies and direct configuration."""
        found = empty.configuration()
        found["zones"] = {name: self._zone(name) for name in self._call("zone.getZones")}
        policies = self._call_if_known("policy.getPolicies") or []
        found["policies"] = {name: self._policy(name) for name in policies}
        for what, fields in DIRECT_FIELDS.items():
            rows = self._call("direct.getAll{}s".format(_METHODS[what][0]))
            found["direct"][LISTS[what]] = [dict(zip(fields, row)) for row in rows]
        return found

    def configuration(self) -> Configuration:
        found = dict(self.editable(), default_zone=self._call("getDefaultZone"))
        services, ipsets = items.names_in_use(found)
        found["services"] = items.services(services, self._service)
        for name in set(ipsets).intersection(self.ipset_names() if ipsets else ()):
            kind, options, entries = self._call("ipset.getIPSetSettings", "s", name)[3:]
            family = options.get("family", "inet")
            found["ipsets"][name] = {"type": kind, "family": family, "entries": entries}
        return found

    def _settings(self, method: str, old: str, fields: Sequence[str], name: str) -> Dict[str, Any]:
        """An old firewalld knows only the `old` method, which gives the values of `fields`."""
        settings = self._call_if_known(method, name)
        return dict(zip(fields, self._call(old, "s", name)) if settings is None else settings)

    def _zone(self, name: str) -> Dict[str, Any]:
        settings = self._settings("zone.getZoneSettings2", "getZoneSettings", _ZONE_FIELDS, name)
        return _filled(items.new_zone(), settings)

    def _policy(self, name: str) -> Dict[str, Any]:
        return _filled(items.new_policy(), self._call("policy.getPolicySettings", "s", name))

    def _service(self, name: str) -> Dict[str, Any]:
        return self._settings("getServiceSettings2", "getServiceSettings", _SERVICE_FIELDS, name)

    def perform(self, edit: Edit) -> None:
        """One edit of the running configuration."""
        what, value, (group, name) = edit["what"], edit["value"], items.owner_of(edit)
        noun, signature = _METHODS[what]
        if group == "direct":
            row = [value[field] for field in DIRECT_FIELDS[what]]
            self._call("direct." + edit["op"] + noun, signature, *row)
        elif group == "policies":
            # Policies have no method for one item.
            changed = {LISTS[what]: items.edited(edit, self._policy(name)[LISTS[what]])}
            self._call("policy.setPolicySettings", "sa{sv}", name, _variants(changed))
        else:
            row = value.split("/") if what == "port" else [value]
            if edit["op"] == "add" and what not in ("source", "interface"):
                signature, row = signature + "i", [*row, 0]  # No time-out.
            self._call("zone." + edit["op"] + noun, "s" + signature, name, *row)

    def store(self, group: str, name: str, lists: Dict[str, Any]) -> None:
        """Replaces lists of the permanent configuration. The daemon checks and writes them."""
        config = _PATH + "/config"
        if group == "direct":
            rows = [
                [[item[field] for field in fields] for item in lists[LISTS[what]]]
                for what, fields in DIRECT_FIELDS.items()
            ]
            self._call("config.direct.update", "(a(sss)a(sssias)a(sas))", rows, path=config)
        elif group == "policies":
            path = self._call("config.getPolicyByName", "s", name, path=config)
            self._call("config.policy.update", "a{sv}", _variants(lists), path=path)
        else:
            path = self._call("config.getZoneByName", "s", name, path=config)
            settings = dict(zip(_ZONE_FIELDS, self._call("config.zone.getSettings", path=path)))
            settings.update({key: value for key, (_, value) in _variants(lists).items()})
            row = [settings[field] for field in _ZONE_FIELDS]
            self._call("config.zone.update", _ZONE_STRUCTURE, row, path=path)

    def return_to_stock(self, group: str, name: str) -> None:
        noun = "Zone" if group == "zones" else "Policy"
        path = self._call("config.get{}ByName".format(noun), "s", name, path=_PATH + "/config")
        self._call("config.{}.loadDefaults".format(noun.lower()), path=path)


def _filled(defaults: Dict[str, Any], settings: Dict[str, Any]) -> Dict[str, Any]:
    found = {key: settings.get(key, default) for key, default in defaults.items()}
    rules = settings.get("rules_str", found["rich_rules"])
    return dict(
        found,
        target="default" if "{" in found["target"] else found["target"].strip("%"),
        ports=["/".join(pair) for pair in found["ports"]],
        source_ports=["/".join(pair) for pair in found["source_ports"]],
        rich_rules=[rich.canonical(rule) for rule in rules],
    )


def _variants(lists: Dict[str, List[str]]) -> Dict[str, Any]:
    return {
        key: ("a(ss)", [port.split("/") for port in values]) if key == "ports" else ("as", values)
        for key, values in lists.items()
    }
