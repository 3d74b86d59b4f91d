"""Reads firewalld's permanent configuration from its files, whatever state the daemon is in."""

import glob
import os
import re
from typing import Any, Callable, Dict, List, Tuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ...agent.system import read
from . import empty, items
from .items import Configuration
from .xml import values

STOCK, LOCAL = "/usr/lib/firewalld", "/etc/firewalld"
DIRECT = LOCAL + "/direct.xml"
DAMAGE = (OSError, ElementTree.ParseError, KeyError, ValueError)
_PACKAGE = "/usr/lib*/python*/*-packages/firewall/"


def source(module: str) -> str:
    """The text of a file of firewalld's own Python package."""
    return "".join(read(path) for path in sorted(glob.glob(_PACKAGE + module)))


def version() -> str:
    found = re.search(r"""^VERSION = ['"](.+?)['"]""", source("config/__init__.py"), re.MULTILINE)
    return found.group(1) if found else ""


def configuration() -> Tuple[Configuration, Dict[str, str]]:
    """The configuration, and what is wrong with each file that had to be left out."""
    found, reader = empty.configuration(), _Reader()
    lines = re.findall(r"^\s*(\w+)\s*=\s*(\S+)", read(LOCAL + "/firewalld.conf"), re.MULTILINE)
    settings = dict(lines)
    # RHEL 7's 0.6 was built without nftables, and without the setting.
    usual = "iptables" if re.match(r"0\.[0-6]\.", version()) else "nftables"
    found["backend"] = settings.get("FirewallBackend", usual)
    found["default_zone"] = settings.get("DefaultZone", "public")
    found["zones"] = reader.each("zones", names("zones"), zone)
    for path in zone_parts("*"):
        name, part = os.path.basename(os.path.dirname(path)), reader.parse(path, zone)
        if part:
            _combine(found["zones"].setdefault(name, items.new_zone()), part)
    found["policies"] = reader.each("policies", names("policies"), policy)
    found["direct"] = reader.parse(DIRECT, direct) or found["direct"]
    services, ipsets = items.names_in_use(found)
    found["services"] = items.services(
        services, lambda name: reader.each("services", [name], _service).get(name, {})
    )
    found["ipsets"] = reader.each("ipsets", ipsets, _ipset)
    return found, reader.damaged


def ipsets() -> Dict[str, Any]:
    """All of them, in use or not."""
    return _Reader().each("ipsets", names("ipsets"), _ipset)


def names(group: str) -> List[str]:
    paths = [path for top in (STOCK, LOCAL) for path in glob.glob(path_of(top, group, "*"))]
    return sorted({os.path.basename(path)[: -len(".xml")] for path in paths})


def path_of(top: str, group: str, name: str) -> str:
    return os.path.join(top, group, name + ".xml")


def local_path(group: str, name: str) -> str:
    return DIRECT if group == "direct" else path_of(LOCAL, group, name)


def zone_parts(name: str) -> List[str]:
    """A zone may be a folder of files, which firewalld combines."""
    return sorted(glob.glob(path_of(LOCAL, "zones/" + name, "*")))


class _Reader:
    def __init__(self) -> None:
        self.damaged: Dict[str, str] = {}

    def parse(self, path: str, meaning: Callable[[Element], Any]) -> Any:
        """What the file says, or None if the file is missing or damaged."""
        try:
            return meaning(ElementTree.parse(path).getroot())
        except FileNotFoundError:
            return None
        except DAMAGE as error:
            missing = "an element lacks the attribute " if isinstance(error, KeyError) else ""
            self.damaged[path] = "{} cannot be read: {}{}".format(path, missing, error)
            return None

    def each(
        self, group: str, wanted: List[str], meaning: Callable[[Element], Any]
    ) -> Dict[str, Any]:
        found = {}
        for name in wanted:
            top = LOCAL if os.path.exists(path_of(LOCAL, group, name)) else STOCK
            found[name] = self.parse(path_of(top, group, name), meaning)
        return {name: content for name, content in found.items() if content}


def _combine(whole: Dict[str, Any], part: Dict[str, Any]) -> None:
    for key, value in part.items():
        if isinstance(value, list):
            whole[key] += [each for each in value if each not in whole[key]]
        elif value is True:
            whole[key] = True


def _shared(root: Element) -> Dict[str, Any]:
    masquerade = root.find("masquerade")
    return {
        "ports": values(root, "port"),
        "source_ports": values(root, "source-port"),
        "protocols": values(root, "protocol"),
        "services": values(root, "service"),
        "rich_rules": values(root, "rich_rule"),
        "masquerade": masquerade is not None
        and masquerade.get("enabled", "").lower() not in ("no", "false"),
    }


def zone(root: Element) -> Dict[str, Any]:
    return dict(
        _shared(root),
        target=(root.get("target") or "default").strip("%"),
        interfaces=values(root, "interface"),
        sources=values(root, "source"),
        forward=root.find("forward") is not None,
        ingress_priority=int(root.get("ingress-priority", 0)),
    )


def policy(root: Element) -> Dict[str, Any]:
    return dict(
        _shared(root),
        target=root.get("target", "CONTINUE"),
        priority=int(root.get("priority", -1)),
        ingress_zones=values(root, "ingress-zone"),
        egress_zones=values(root, "egress-zone"),
        disable=root.find("disable") is not None,
    )


def direct(root: Element) -> Dict[str, Any]:
    return {items.LISTS[what]: values(root, what) for what in items.DIRECT_FIELDS}


def _service(root: Element) -> Dict[str, Any]:
    return {
        "ports": [(each.get("port", ""), each.attrib["protocol"]) for each in root.findall("port")],
        "protocols": values(root, "protocol"),
        "includes": [each.attrib["service"] for each in root.findall("include")],
    }


def _ipset(root: Element) -> Dict[str, Any]:
    options = {each.attrib["name"]: each.get("value") for each in root.findall("option")}
    return {
        "type": root.attrib["type"],
        "family": options.get("family", "inet"),
        "entries": [(each.text or "").strip() for each in root.findall("entry")],
    }
