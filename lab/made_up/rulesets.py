"""Large rulesets, generated from a seed, with what is true of them."""

import base64
import random
from collections.abc import Iterator
from ipaddress import IPv4Address
from typing import NamedTuple

NODE = "10.22.76.6"
_PODS = "10.244.0.0/14"
_NEW = "-m conntrack --ctstate NEW"
_FILTER = f"""*filter
:INPUT ACCEPT [0:0]
:FORWARD ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
:KUBE-EXTERNAL-SERVICES - [0:0]
:KUBE-FIREWALL - [0:0]
:KUBE-FORWARD - [0:0]
:KUBE-NODEPORTS - [0:0]
:KUBE-SERVICES - [0:0]
-A INPUT -m comment --comment "kubernetes health check service ports" -j KUBE-NODEPORTS
-A INPUT {_NEW} -m comment --comment "kubernetes service portals" -j KUBE-EXTERNAL-SERVICES
-A INPUT -j KUBE-FIREWALL
-A INPUT -i lo -j ACCEPT
-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT
-A INPUT -p tcp -m tcp --dport 22 -j ACCEPT
-A INPUT -p tcp -m tcp --dport 10250 -j ACCEPT
-A INPUT -m comment --comment "999 drop everything else" -j DROP
-A FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
-A FORWARD {_NEW} -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A OUTPUT {_NEW} -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A OUTPUT -j KUBE-FIREWALL
-A KUBE-FIREWALL ! -s 127.0.0.0/8 -d 127.0.0.0/8 -m conntrack \
! --ctstate RELATED,ESTABLISHED,DNAT -j DROP
-A KUBE-FORWARD -m conntrack --ctstate INVALID -j DROP
-A KUBE-FORWARD -m comment --comment "kubernetes forwarding rules" \
-m mark --mark 0x4000/0x4000 -j ACCEPT
-A KUBE-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
COMMIT
"""
_NAT_RULES = """\
-A PREROUTING -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A POSTROUTING -m comment --comment "kubernetes postrouting rules" -j KUBE-POSTROUTING
-A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --set-xmark 0x4000/0x0
-A KUBE-POSTROUTING -j MASQUERADE --random-fully""".splitlines()
_LAST_SERVICE_RULE = (
    '-A KUBE-SERVICES -m comment --comment "kubernetes service nodeports; NOTE: this must be the'
    ' last rule in this chain" -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS'
)


class Service(NamedTuple):
    name: str
    address: str
    protocol: str
    port: int
    node_port: int | None
    endpoints: list[str]


def kube_proxy(rules: int, seed: int = 1, *, is_uniform: bool = False) -> tuple[str, Service]:
    """At least so many rules for Services, laid out as kube-proxy 1.34 does; and the last Service.

    A uniform Service has one pod and no NodePort, which makes five rules and two chains.
    """
    rng = random.Random(seed)
    addresses = iter(rng.sample(range(2, 1 << 20), rules))
    pods = (f"{IPv4Address('10.244.0.2') + n}:8080" for n in rng.sample(range(1 << 17), rules))
    node_ports = rng.sample(range(30000, 32768), 2768)
    lines = list(_NAT_RULES)
    while len(lines) < len(_NAT_RULES) + rules:
        service = Service(
            f"team-{rng.randrange(300)}/service-{len(lines)}:http",
            str(IPv4Address("10.96.0.0") + next(addresses)),
            "udp" if rng.random() < 0.05 else "tcp",
            rng.choice([80, 80, 443, 443, 8080, 9090, rng.randrange(1024, 10000)]),
            node_ports.pop() if node_ports and rng.random() < 0.1 else None,
            [next(pods) for _ in range(rng.choice([1, 1, 2, 2, 3, 3, 5, 8]))],
        )
        if is_uniform:
            service = service._replace(node_port=None, endpoints=service.endpoints[:1])
        lines += _service_rules(service, rng)
    lines.append(_LAST_SERVICE_RULE)
    hooks = ["PREROUTING", "INPUT", "OUTPUT", "POSTROUTING"]
    # In the order of their use, in which iptables 1.8.9 prints them soonest.
    chains = dict.fromkeys([*hooks, "KUBE-NODEPORTS", *(line.split()[1] for line in lines)])
    declared = [f":{chain} {'ACCEPT' if chain in hooks else '-'} [0:0]" for chain in chains]
    return _FILTER + "\n".join(["*nat", *declared, *lines, "COMMIT\n"]), service


def _service_rules(service: Service, rng: random.Random) -> Iterator[str]:
    def digest() -> str:
        return base64.b32encode(rng.randbytes(10)).decode()

    def says(more: str = "") -> str:
        return f'-m comment --comment "{service.name}{more}"'

    own, proto = digest(), service.protocol
    to_service = f"-d {service.address}/32 -p {proto} {says(' cluster IP')} -m {proto}"
    yield f"-A KUBE-SERVICES {to_service} --dport {service.port} -j KUBE-SVC-{own}"
    yield f"-A KUBE-SVC-{own} ! -s {_PODS} {to_service} --dport {service.port} -j KUBE-MARK-MASQ"
    if service.node_port:
        to_port = f"-p {proto} {says()} -m {proto} --dport {service.node_port}"
        yield f"-A KUBE-NODEPORTS -d 127.0.0.0/8 {to_port} -j KUBE-EXT-{own}"
        yield f"-A KUBE-NODEPORTS {to_port} -j KUBE-EXT-{own}"
        yield f"-A KUBE-EXT-{own} {says(' external destinations')} -j KUBE-MARK-MASQ"
        yield f"-A KUBE-EXT-{own} -j KUBE-SVC-{own}"
    for index, endpoint in enumerate(service.endpoints):
        chain, left = f"KUBE-SEP-{digest()}", len(service.endpoints) - index
        dice = f" -m statistic --mode random --probability {1 / left:.11f}" * (left > 1)
        yield f"-A KUBE-SVC-{own} {says(f' -> {endpoint}')}{dice} -j {chain}"
        yield f"-A {chain} -s {endpoint.partition(':')[0]}/32 {says()} -j KUBE-MARK-MASQ"
        yield f"-A {chain} -p {proto} {says()} -m {proto} -j DNAT --to-destination {endpoint}"


def by_hand(rules: int, seed: int = 1) -> tuple[str, set[str]]:
    """A filter table that grew for years; and the places of the dead rules planted in it."""
    rng = random.Random(seed)
    users = ["OFFICE", "PARTNERS", "MONITORING", "DATABASES"]
    chains: dict[str, list[str]] = {name: [] for name in ["INPUT", "FORWARD", *users]}
    chains["INPUT"] += ["-i lo -j ACCEPT", "-m state --state RELATED,ESTABLISHED -j ACCEPT"]
    chains["INPUT"] += [f"-i eth{n} -j {name}" for n, name in enumerate(users)]
    planted = set()
    while sum(map(len, chains.values())) < rules - 1:
        name = rng.choices(list(chains), [60, 12, 7, 7, 7, 7])[0]
        chain = chains[name]
        if rng.random() < 0.01:
            # Two rules that only together hide a third, with the other verdict.
            net, port = f"100.{rng.randrange(64, 128)}.{rng.randrange(256)}", rng.randrange(1, 999)
            for half in (0, 128):
                chain.append(f"-s {net}.{half}/25 -p tcp -m tcp --dport {port}:{port + 9} -j DROP")
            chain.append(_rule_by_hand(rng, name))
            chain.append(f"-s {net}.0/24 -p tcp -m tcp --dport {port + 1} -j ACCEPT")
            planted.add(f"{name} {len(chain)}")
        else:
            chain.append(_rule_by_hand(rng, name))
    chains["INPUT"].append('-m comment --comment "drop the rest" -j DROP')
    declared = [f":{hook} ACCEPT [0:0]" for hook in ("INPUT", "FORWARD", "OUTPUT")]
    declared += [f":{name} - [0:0]" for name in users]
    lines = [f"-A {name} {rule}" for name, chain in chains.items() for rule in chain]
    return "\n".join(["*filter", *declared, *lines, "COMMIT\n"]), planted


def _rule_by_hand(rng: random.Random, chain: str) -> str:
    def network() -> str:
        prefix = rng.choice([16, 20, 22, 24, 24, 24, 26, 28, 32, 32, 32])
        address = rng.choice([10, 10, 10, 172, 192, 203]) << 24 | rng.getrandbits(24)
        return f"{IPv4Address(address & -1 << 32 - prefix)}/{prefix}"

    def port() -> int:
        usual = [22, 25, 53, 80, 123, 443, 3306, 5432, 6379, 8080, 8443, 9090, 9100]
        return rng.choice(usual) if rng.random() < 0.5 else rng.randrange(1024, 60000)

    protocol, kind = rng.choices(["tcp", "udp"], [4, 1])[0], rng.random()
    words = [f"-s {network()}"] if kind > 0.05 else []
    words += [f"-d {network()}"] if chain == "FORWARD" or rng.random() < 0.1 else []
    words += [f"-i {rng.choice(['eth0', 'eth1', 'bond0', 'tun+'])}"] if rng.random() < 0.25 else []
    if kind <= 0.05:
        words.append(f"-p {protocol} -m {protocol} --dport {rng.randrange(1024, 60000)}")
    elif kind < 0.6:
        words.append(f"-p {protocol} -m {protocol} --dport {port()}")
    elif kind < 0.7:
        low = port()
        words.append(f"-p {protocol} -m {protocol} --dport {low}:{low + rng.choice([1, 9, 100])}")
    elif kind < 0.92:
        ports = sorted({port() for _ in range(rng.randrange(2, 6))})
        words.append(f"-p {protocol} -m multiport --dports {','.join(map(str, ports))}")
    elif kind < 0.95:
        words.append("-p icmp -m icmp --icmp-type 8")
    words += ["-m conntrack --ctstate NEW"] if rng.random() < 0.3 else []
    words += [f'-m comment --comment "ticket {rng.randrange(9999)}"'] * (rng.random() < 0.4)
    targets = ["ACCEPT", "DROP", "REJECT --reject-with icmp-port-unreachable", "LOG"]
    return " ".join([*words, "-j", rng.choices(targets, [75, 15, 7, 3])[0]])
