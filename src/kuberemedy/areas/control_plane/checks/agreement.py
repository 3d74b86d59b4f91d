"""What must be the same on every control-plane node."""

from collections.abc import Iterator, Sequence

from kuberemedy.areas.control_plane.model.component import API_SERVER, Component
from kuberemedy.core import grouping
from kuberemedy.core.wording import listed
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.problems import Problem

# Each with its default, and with what fails if the nodes differ.
_ALIKE = {
    "service-cluster-ip-range": ("10.0.0.0/24", "Services get addresses from two ranges"),
    "etcd-prefix": ("/registry", "they see different objects"),
    "cluster-cidr": ("", "nodes get pod ranges from two networks"),
    "authorization-mode": ("", "a request is allowed on one node and refused on another"),
}


def check(components: Sequence[Component]) -> Iterator[tuple[str, Problem]]:
    """For the components of one cluster. Each problem comes with its host."""
    for same in grouping.by(components, lambda each: each.name):
        for name, (default, effect) in _ALIKE.items():
            values = {
                own: ",".join(sorted(own.flags.get(name, default).split(","))) for own in same
            }
            for own, others in _odd_ones(values):
                evidence = [f"{each.host}: {each.flags.get(name, 'not set')}" for each in same]
                yield (
                    own.host,
                    _problem(own, name, others, effect, evidence, name != "authorization-mode"),
                )
    servers = [each for each in components if each.name == API_SERVER]
    yield from _tokens(components, servers)
    yield from _encryption(servers)


def _odd_ones(values: dict[Component, str]) -> Iterator[tuple[Component, list[Component]]]:
    """Those that are not in the largest group. With two equal groups, the later one."""
    usual, *rest = sorted(grouping.by(values, values.get), key=len, reverse=True)
    return ((own, usual) for group in rest for own in group)


def _problem(
    own: Component,
    flag: str,
    others: Sequence[Component],
    effect: str,
    evidence: list[str],
    is_fatal: bool = True,
) -> Problem:
    hosts = listed(each.host for each in others)
    return Problem(
        "control-plane.nodes-disagree",
        own.subject(f"--{flag}"),
        f"--{flag} of {own.name} does not agree with {hosts}, so {effect}.",
        evidence,
        "Find out which is right, and give the other nodes the same. Then restart their pods.",
        is_fatal=is_fatal,
    )


def _keys(own: Component, flag: str) -> list[str] | None:
    """None if a file could not be read."""
    paths = [own.on_host(each.value) for each in flags.find(own.arguments) if each.name == flag]
    found = [own.node.fingerprints.get(path or "") for path in paths]
    return None if None in found else [key for some in found for key in some or ()]


def _tokens(
    components: Sequence[Component], servers: Sequence[Component]
) -> Iterator[tuple[str, Problem]]:
    """During a rotation the lists differ, and each signing key is still in every list."""
    accepted = {each: keys for each in servers if (keys := _keys(each, "service-account-key-file"))}
    issuers = {
        s: [f.value for f in flags.find(s.arguments) if f.name == "service-account-issuer"]
        for s in servers
    }
    effect = "pods' tokens from one node are refused by another"
    for own in components:
        flag = f"service-account-{'signing' if own in servers else 'private'}-key-file"
        signs = _keys(own, flag)
        refusing = [each for each, keys in accepted.items() if signs and signs[0] not in keys]
        # With one odd node, the others are refused by it alone, and are not at fault.
        if refusing and (
            len(refusing) * 2 >= len(accepted) or own.host in [r.host for r in refusing]
        ):
            evidence = [
                f"its key, {own.flags[flag]}, has the fingerprint {signs[0] if signs else ''}"
            ]
            evidence += (f"{each.host} accepts {listed(accepted[each])}" for each in refusing)
            yield own.host, _problem(own, flag, refusing, effect, evidence)
    for own, keys in accepted.items():
        signers = [
            s
            for s in servers
            if s is not own
            and (k := _keys(s, "service-account-signing-key-file"))
            and k[0] not in keys
        ]
        if len(signers) * 2 > len(servers):
            yield (
                own.host,
                _problem(
                    own, "service-account-key-file", signers, effect, [f"it accepts {listed(keys)}"]
                ),
            )
    for own, names in issuers.items():
        refusing = [
            each for each in servers if names and issuers[each] and names[0] not in issuers[each]
        ]
        if refusing and len(refusing) * 2 >= len(servers):
            evidence = [f"{each.host}: {listed(issuers[each])}" for each in servers]
            yield own.host, _problem(own, "service-account-issuer", refusing, effect, evidence)


def _encryption(servers: Sequence[Component]) -> Iterator[tuple[str, Problem]]:
    flag = "encryption-provider-config"
    known = {each: keys for each in servers if (keys := _keys(each, flag)) is not None}
    for own, keys in known.items():
        # The first key is the one that a server writes with.
        if writers := [each for each, theirs in known.items() if theirs and theirs[0] not in keys]:
            evidence = [f"it lacks the key that {each.host} encrypts with" for each in writers]
            yield own.host, _problem(own, flag, writers, "it cannot read their Secrets", evidence)
