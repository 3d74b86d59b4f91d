"""Where a rule goes under ufw, spelled as ufw spells it so that `ufw delete` can remove it."""

import shlex
from dataclasses import replace

from kuberemedy.areas.firewall.model import blocking, fields
from kuberemedy.areas.firewall.model.ruleset import Table
from kuberemedy.areas.firewall.model.walk import Outcome
from kuberemedy.areas.firewall.repair import placement
from kuberemedy.areas.firewall.repair.openings import Opening, option_text

_ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}


def is_user_chain(chain: str) -> bool:
    return blocking.is_ufw_chain(chain) and "-user-" in chain


def insertion_point(
    outcome: Outcome, openings: list[Opening], *, for_pods: bool
) -> tuple[Table, str, int] | None:
    """None unless ufw blocks. A rule that `ufw allow` cannot express goes into before.rules."""
    if not (outcome.place and openings):
        return None
    table, base = outcome.place.table, blocking.base_chain(outcome)
    prefix = "ufw" if openings[0].family == 4 else "ufw6"
    before, user = (f"{prefix}-{part}-{base.name.lower()}" for part in ("before", "user"))
    entry = blocking.jump_index(base, before)
    if entry is None or (outcome.place.position and not blocking.is_ufw_chain(outcome.place.chain)):
        return None
    onward = blocking.jump_index(table.chains[before], user)
    if onward is None:
        return None
    if for_pods:
        placement.refuse_policy_bypass(base.rules[entry:], outcome.place)
    reached = {place.chain: place.position for place in (*outcome.via, outcome.place)}
    earlier = min(onward, (reached.get(before) or onward + 1) - 1)
    if earlier < onward or not all(map(_is_expressible, openings)):
        return table, before, earlier
    position = reached.get(user)
    return table, user, position - 1 if position else len(table.chains[user].rules)


def rule_text(opening: Opening) -> str:
    if "-" not in opening.ports:
        return f"{opening.iptables_matches()} -j ACCEPT".strip()
    ports = opening.ports.replace("-", ":")
    return (
        f"{replace(opening, ports='').iptables_matches()} -m multiport --dports {ports} -j ACCEPT"
    )


def saved_lines(chain: str, opening: Opening) -> list[str]:
    """Word for word as ufw will rewrite them from the `tuple` line, so that an undo finds them."""
    protocol, ports, destination, source = _parts(opening)
    action = "route:allow" if chain.endswith("forward") else "allow"
    way = "out" if chain.endswith("output") else "in"
    summary = f"{action} {protocol} {ports} {destination} any {source} {way}"
    options = {
        "-p": "" if protocol == "any" else protocol,
        "-m multiport --dports": ports if ":" in ports else "",
        "-d": destination if opening.destination else "",
        "--dport": ports if ports.isdigit() else "",
        "-s": source if opening.source else "",
    }
    rule = f"-A {chain} {option_text(options)} -j ACCEPT".replace("  ", " ")
    return [f"### tuple ### {summary} comment={opening.label.encode().hex()}", rule]


def command(chain: str, opening: Opening, action: str, *, is_twin: bool = False) -> str:
    """A twin of one of the user's rules names every source port, so that ufw tells them apart."""
    protocol, ports, destination, source = _parts(opening)
    verb = f"route {action}" if chain.endswith("forward") else action
    words = ["ufw", *verb.split(), *(["out"] if chain.endswith("output") else [])]
    words += ["from", source, *(["port", "1:65535"] if is_twin else [])]
    words += ["to", destination]
    words += ["port", ports] if ports != "any" else []
    words += ["proto", protocol] if protocol != "any" else []
    return shlex.join(words)


def _is_expressible(opening: Opening) -> bool:
    return opening.is_plain and opening.protocol in (None, fields.TCP, fields.UDP)


def _parts(opening: Opening) -> tuple[str, str, str, str]:
    protocol = "any" if opening.protocol is None else fields.protocol_name(opening.protocol)
    destination, source = (
        opening.short(network) or _ANYWHERE[opening.family]
        for network in (opening.destination, opening.source)
    )
    return protocol, opening.ports.replace("-", ":") or "any", destination, source
