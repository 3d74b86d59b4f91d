"""Makes the model's tables from drafts, and checks that they are complete."""

from collections.abc import Iterator
from dataclasses import replace

from kuberemedy.areas.firewall.model import fields, ruleset
from kuberemedy.areas.firewall.model.actions import Meaning
from kuberemedy.areas.firewall.model.readers.nft import drafts, meaning, render
from kuberemedy.areas.firewall.model.readers.nft.drafts import ChainDraft, Draft, TableDraft, only
from kuberemedy.areas.firewall.model.readers.nft.keys import interface_names
from kuberemedy.areas.firewall.model.readers.nft.meaning import Scope
from kuberemedy.areas.firewall.model.readers.tables import BUILT_IN, check_nesting, priority_of
from kuberemedy.areas.firewall.model.ruleset import HOOKS, NATIVE, Chain, NamedSet, Rule, Table
from kuberemedy.core.errors import InputError

_POLICIES: dict[str, ruleset.Policy] = {"accept": "accept", "drop": "drop"}
_FLAGS = {"dormant", "owner", "persist"}
_MAY_DROP = ("drop", "reject", "vmap", "queue", "fwd", "other")
_MANAGERS = (
    ("firewalld", "firewalld"),
    ("kube-proxy", "Kubernetes"),
    ("calico", "Calico"),
    ("docker-bridges", "Docker"),
    ("flannel-", "flannel"),
    ("cni_", "a CNI plugin"),
    ("kindnet", "a CNI plugin"),
    ("netavark", "Podman"),
    ("libvirt_network", "libvirt"),
    ("f2b-table", "fail2ban"),
)


def finish(draft: Draft) -> tuple[list[Table], list[str]]:
    """The tables that see IP packets, and the gaps."""
    tables = []
    gaps = [
        f"{draft.source} includes {pattern}, which was not given."
        for pattern in dict.fromkeys(draft.missing_includes)
    ]
    for table in draft.tables.values():
        if table.flags - _FLAGS:
            gaps.append(
                f"{draft.source}: the table {table} was not read, because nft's JSON garbles its"
                " flags and it may be dormant. `nft list ruleset` prints the flags correctly."
            )
        elif "dormant" in table.flags:
            continue
        elif table.family not in ("arp", "bridge"):
            tables.append(_table(table, draft))
        elif _can_drop(table):
            gaps.append(f"The nftables table {table} can drop frames, and is not checked.")
    return tables, gaps


def make_rule(draft: drafts.RuleDraft, scope: Scope) -> Rule:
    text, is_exact = (draft.text, True) if draft.text is not None else render.rule(draft)
    kinds = dict(map(only, draft.statements))
    scope = scope if "counter" in kinds else replace(scope, is_from_iptables=False)

    def interpret() -> Meaning:
        try:
            step = meaning.interpret(draft.statements, scope)
        except drafts.MALFORMED as error:
            problem = error if type(error) is ValueError else "this is not as nft writes it"
            raise InputError(f"{draft.origin}: {problem}, in: {text[:200]}") from None
        return step._replace(comments=(draft.comment,) if draft.comment else ())

    counts = kinds["counter"] if isinstance(kinds.get("counter"), dict) else {}
    packets = str(counts["packets"]) if "packets" in counts else None
    # nft's translation of an iptables extension may omit part of what the extension does.
    is_exact &= "xt" not in kinds and not scope.is_from_iptables
    is_exact &= "$" not in "".join(text.split('"')[::2]) and not text.startswith("include ")
    return Rule(text, interpret, packets, is_exact, is_native=True, handle=draft.handle)


def _table(table: TableDraft, draft: Draft) -> Table:
    try:
        _name_inline_chains(table)
        _check_references(table, draft)
        is_shared = _is_shared_with_iptables(table)
        scope = Scope(
            drafts.IP_VERSION.get(table.family), table.chains.keys(), table.sets, is_shared
        )
        chains = {name: _chain(chain, scope) for name, chain in table.chains.items()}
    except drafts.MALFORMED as error:
        problem = error if type(error) is ValueError else "it is not as nft writes it"
        raise InputError(f"{draft.source}, table {table}: {problem}") from None
    managers = (manager for prefix, manager in _MANAGERS if table.name.startswith(prefix))
    return Table(
        table.name,
        chains,
        scope.family,
        backend=NATIVE,
        source=draft.source,
        nft_family=table.family,
        sets=table.sets,
        manager=next(managers, "a running program" if "owner" in table.flags else None),
        is_shared_with_iptables=is_shared,
    )


def _chain(chain: ChainDraft, scope: Scope) -> Chain:
    rules = tuple(make_rule(rule, scope) for rule in chain.rules)
    if chain.hook is None:
        return Chain(chain.name, rules)
    if chain.hook.upper() not in (*HOOKS, "INGRESS", "EGRESS"):
        raise ValueError(f"{chain.hook} is not a hook")
    if chain.policy not in _POLICIES:
        raise ValueError(f"a policy must be accept or drop, not {chain.policy}")
    devices = chain.devices and tuple(map(interface_names, chain.devices))
    fields.interfaces(*devices or ())  # Refuses a name that is too long.
    policy, is_nat = _POLICIES[chain.policy], chain.kind == "nat"
    return Chain(chain.name, rules, chain.hook.upper(), chain.priority, policy, is_nat, devices)


def _is_shared_with_iptables(table: TableDraft) -> bool:
    return table.family in drafts.IP_VERSION and any(
        chain.name in BUILT_IN.get(table.name, ())
        and chain.hook == chain.name.lower()
        and (table.name == "security" or chain.priority == priority_of(table.name, chain.name))
        for chain in table.chains.values()
    )


def _name_inline_chains(table: TableDraft) -> None:
    waiting = list(table.chains.values())
    for chain in waiting:
        for position, rule in enumerate(chain.rules, 1):
            for kind, body in map(only, rule.statements):
                if kind in ("jump", "goto") and "rules" in body:
                    body["target"] = name = f"{chain.name}[{position}]"
                    table.chains[name] = ChainDraft(name, body["rules"])
                    waiting.append(table.chains[name])


def _verdicts(rule: drafts.RuleDraft, table: TableDraft) -> Iterator[tuple[str, drafts.Json]]:
    """The rule's statements, with each verdict of a map as one of them."""
    for kind, body in map(only, rule.statements):
        if kind != "vmap":
            yield kind, body
            continue
        data = body["data"]
        named = table.sets.get(data[1:], NamedSet()) if isinstance(data, str) else None
        yield from (only(pair[1]) for pair in (named.elements if named else drafts.elements(data)))


def _check_references(table: TableDraft, draft: Draft) -> None:
    callees: dict[str, set[str]] = {}
    for chain in table.chains.values():
        for rule in chain.rules:
            for kind, body in _verdicts(rule, table):
                if kind == "set" and (filled := table.sets.get(body["set"].lstrip("@"))):
                    # Some versions' JSON omits the `dynamic` flag.
                    filled.doubt = drafts.FILLED_BY_PACKETS
                elif kind in ("jump", "goto") and body["target"] in table.chains:
                    callees.setdefault(chain.name, set()).add(body["target"])
                elif kind in ("jump", "goto") and not draft.missing_includes:
                    raise InputError(
                        f"{rule.origin}: {chain.name} jumps to {body['target']}, but there is no"
                        " such chain. The input may be cut short. `nft list ruleset` prints it all."
                    )
            for name in _set_names(rule.statements) if draft.missing_includes else ():
                table.sets.setdefault(name, NamedSet(doubt="its file was not given"))
    check_nesting(callees, draft.source)
    for named in table.sets.values() if draft.is_terse else ():
        named.doubt = "`nft --terse` omits its elements"


def _set_names(node: drafts.Json) -> Iterator[str]:
    if isinstance(node, str) and node.startswith("@"):
        yield node[1:]
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _set_names(inner)


def _can_drop(table: TableDraft) -> bool:
    """What a plugin drops there is about its own pods: false ARP replies and forged MACs."""
    if table.name.startswith(tuple(prefix for prefix, _ in _MANAGERS)):
        return False
    chains = [chain for chain in table.chains.values() if not chain.name.startswith("cni-br-")]
    statements = (only(each) for c in chains for rule in c.rules for each in rule.statements)
    may_drop = any(chain.policy == "drop" for chain in chains) or any(
        kind in _MAY_DROP or (kind in ("jump", "goto") and "rules" in body)
        for kind, body in statements
    )
    return may_drop and any(chain.hook for chain in chains)
