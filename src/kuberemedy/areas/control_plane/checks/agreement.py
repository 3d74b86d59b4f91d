"""What must be the same on every control-plane node."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kuberemedy.areas.control_plane.model.component import API_SERVER, Component
from kuberemedy.core import grouping
from kuberemedy.core.wording import first_lines, listed
from kuberemedy.kube.staticpod import flags
from kuberemedy.kube.staticpod.problems import Problem

# Each with its default, and with what fails if the nodes differ.
_ALIKE = {
    "service-cluster-ip-range": ("10.0.0.0/24", "Services get addresses from two ranges"),
    "etcd-prefix": ("/registry", "they see different objects"),
    "cluster-cidr": ("", "nodes get pod ranges from two networks"),
    "authorization-mode": ("", "a request is allowed on one node and refused on another"),
}
_SIGNING_KEYS = {
    API_SERVER: "service-account-signing-key-file",
    "kube-controller-manager": "service-account-private-key-file",
}


def check(components: Sequence[Component]) -> Iterator[tuple[str, Problem]]:
    """For the components of one cluster. Each problem comes with its host."""
    for same in grouping.by(components, lambda each: each.name):
        for flag, (default, effect) in _ALIKE.items():
            values = {own: sorted(own.flags.get(flag, default).split(",")) for own in same}
            pairs = [(a, b) for a in same for b in same if values[a] != values[b]]
            evidence = [f"{each.host}: {each.flags.get(flag, 'not set')}" for each in same]
            yield from _blamed(pairs, flag, effect, evidence)
    servers = [each for each in components if each.name == API_SERVER]
    tokens = "an API server refuses the tokens of pods"
    signing = {
        own: _keys(own, _SIGNING_KEYS[own.name]) for own in components if own.name in _SIGNING_KEYS
    }
    accepted = {own: _keys(own, "service-account-key-file") for own in servers}
    yield from _not_accepted(signing, accepted, "service-account-key-file", tokens)
    issuers: dict[Component, list[str] | None] = {
        own: _values(own, "service-account-issuer") or None for own in servers
    }
    yield from _not_accepted(issuers, issuers, "service-account-issuer", tokens)
    keys = {own: _keys(own, "encryption-provider-config") for own in servers}
    yield from _not_accepted(
        keys, keys, "encryption-provider-config", "an API server cannot read some Secrets"
    )


def _not_accepted(
    used: Mapping[Component, list[str] | None],
    accepted: Mapping[Component, list[str] | None],
    flag: str,
    effect: str,
) -> Iterator[tuple[str, Problem]]:
    """Each writes with its first value. During a rotation the lists differ, and all have that."""
    pairs = [
        (reader, writer)
        for reader, known in accepted.items()
        for writer, own in used.items()
        if own and known is not None and own[0] not in known
    ]
    what = "the issuer" if flag.endswith("issuer") else "the key with the fingerprint"
    evidence = [
        f"{reader.host} lacks {what} {(used[writer] or [''])[0]} of {writer.name} on {writer.host}"
        for reader, writer in pairs
    ]
    return _blamed(pairs, flag, effect, first_lines(evidence, 6))


def _blamed(
    pairs: Sequence[tuple[Component, Component]], flag: str, effect: str, evidence: list[str]
) -> Iterator[tuple[str, Problem]]:
    """The node that is in the most disagreements is the odd one."""
    counts = Counter(host for pair in pairs for host in {each.host for each in pair})
    for host in sorted(each for each, times in counts.items() if times == max(counts.values())):
        own = next(each for pair in pairs for each in pair if each.host == host)
        others = listed(each for each in counts if each != host)
        cause = f"--{flag} of {own.name} does not agree with {others}"
        remedy = "Copy the file or the flag from a node where it is right, and restart the pods."
        if flag == "encryption-provider-config":
            remedy = (
                "Give each API server this flag, with a file that has every key in use, and restart"
                " them. Remove no key: Secrets may be encrypted with it."
            )
        elif not others and flag == "service-account-key-file":
            public, signer = own.flags.get(flag), pairs[0][1]
            private = signer.flags.get(_SIGNING_KEYS[signer.name])
            cause = f"{public} does not hold the public key of {private}"
            remedy = (
                f"Restore whichever was replaced. Or run `openssl pkey -pubout -in {private} >>"
                f" {public}`. Then restart {own.name}."
            )
        problem = Problem(
            "control-plane.nodes-disagree",
            own.subject(f"--{flag}"),
            f"{cause}, so {effect}.",
            evidence,
            remedy,
            is_fatal=flag != "authorization-mode",
        )
        yield host, problem


def _values(own: Component, flag: str) -> list[str]:
    return [each.value for each in flags.find(own.arguments) if each.name == flag]


def _keys(own: Component, flag: str) -> list[str] | None:
    """Their fingerprints. None if a file could not be read."""
    found = [own.node.fingerprints.get(own.on_host(path) or "") for path in _values(own, flag)]
    return None if None in found else [key for some in found for key in some or ()]
