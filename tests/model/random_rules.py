"""Seeded rulesets over what the model claims to decide, and packets to try on them."""

PORTS = [22, 179, 2379, 2380, 6443, 10250]
DEVICES = ["eth0", "cali7"]
_STATES = ["NEW", "INVALID", "UNTRACKED", "DNAT", "ESTABLISHED"]
_TYPES = ["LOCAL", "UNICAST", "MULTICAST"]
_SETS = ["nets src", "services dst,dst", "ports dst", "both src", "both dst"]


def address(family, net, host):
    return f"10.{net}.0.{host}" if family == 4 else f"fd00:{net}::{host}"


def sources(family):
    return {
        device: [address(family, net, host) for host in (2, 3, 9)]
        for net, device in enumerate(DEVICES, 1)
    }


def ipsets(family):
    inet, bits = ("inet", 32) if family == 4 else ("inet6", 128)
    return (
        f"create nets hash:net family {inet}\n"
        f"add nets {address(family, 1, 0)}/{bits - 8}\n"
        f"add nets {address(family, 1, 2)}/{bits - 1} nomatch\n"
        f"add nets {address(family, 1, 3)}\n"
        f"create services hash:ip,port family {inet}\n"
        f"add services {address(family, 1, 1)},tcp:6443\n"
        f"add services {address(family, 2, 1)},udp:179\n"
        "create ports bitmap:port range 0-20000\nadd ports 2379\nadd ports 22\n"
        "create both list:set\nadd both nets\nadd both ports\n"
    )


def _matches(dice, family):
    def no():
        return dice.choice(["", "", "! "])

    def net():
        bits = 32 if family == 4 else 128
        host = address(family, dice.choice([1, 2]), dice.choice([1, 2, 9]))
        return f"{host}/{bits - dice.choice([0, 1, 3, 8])}"

    low, high = sorted(dice.sample(PORTS, 2))
    protocol = dice.choice(["tcp", "udp"])
    mark = f"{dice.randrange(4)}/{dice.choice([1, 2, 3])}"
    by_port = [
        f"{no()}-p {protocol}",
        f"-p {protocol} {no()}--dport {low}",
        f"-p {protocol} {no()}--dport {low}:{high}",
        f"-p {protocol} {no()}--sport 1024:65535",
        f"-p {protocol} -m multiport {no()}--{dice.choice(['dports', 'ports'])} 22,{low}:{high}",
        f"-p tcp {no()}--tcp-flags SYN,ACK {dice.choice(['SYN', 'ACK', 'NONE'])}",
    ]
    others = [
        f"{no()}-s {net()}",
        f"{no()}-d {net()}",
        f"{no()}-i {dice.choice(['eth0', 'cali+', 'e+', 'cali', 'lo'])}",
        f"-m iprange {no()}--src-range {address(family, 1, 3)}-{address(family, 2, 2)}",
        f"-m conntrack {no()}--ctstate {dice.choice(_STATES)}",
        f"-m conntrack {no()}--ctorigdstport {low}",
        f"-m mark {no()}--mark {mark}",
        f"-m connmark {no()}--mark {mark}",
        f"-m addrtype {no()}--{dice.choice(['src', 'dst'])}-type {dice.choice(_TYPES)}",
        f"-m set {no()}--match-set {dice.choice(_SETS)}",
        f"-m pkttype {no()}--pkt-type {dice.choice(['unicast', 'multicast'])}",
    ]
    return dice.sample(by_port, dice.choice([0, 1, 1])) + dice.sample(
        others, dice.choice([0, 1, 1, 2])
    )


def _targets(dice, name, family):
    mark = f"{dice.randrange(4)}/{dice.randrange(4)}"
    marks = [
        f"-j MARK --set-xmark {mark}",
        f"-j CONNMARK --set-xmark {mark}",
        f"-j CONNMARK --{dice.choice(['save', 'restore'])}-mark"
        f" --nfmask {dice.randrange(4)} --ctmask {dice.randrange(4)}",
    ]
    prohibited = "icmp-host-prohibited" if family == 4 else "icmp6-adm-prohibited"
    return {
        "raw": ["-j CT --notrack", "-j DROP", "-j ACCEPT", marks[0]],
        "mangle": [*marks, *marks, "-j DROP", "-j ACCEPT"],
        "filter": [
            "-j ACCEPT",
            "-j ACCEPT",
            "-j DROP",
            f"-j REJECT --reject-with {prohibited}",
            "",
            *marks,
        ],
    }[name] + ["-j RETURN"]


def ruleset(dice, family):
    lines = []
    for name, hook, size in (
        ("raw", "PREROUTING", 1),
        ("mangle", "PREROUTING", 3),
        ("filter", "INPUT", 6),
    ):
        chains = [hook, "first", "second"]
        policy = dice.choice(["ACCEPT", "DROP"]) if name == "filter" else "ACCEPT"
        lines += [f"*{name}", f":{hook} {policy}", ":first -", ":second -"]
        lines.append(f"-A {hook} -p {'icmp' if family == 4 else 'ipv6-icmp'} -j ACCEPT")
        for index, chain in enumerate(chains):
            jumps = [f"-{verb} {later}" for later in chains[index + 1 :] for verb in "jjg"]
            for _ in range(dice.randint(1, size)):
                target = dice.choice(_targets(dice, name, family) + jumps)
                lines.append(" ".join([f"-A {chain}", *_matches(dice, family), target]))
        lines.append("COMMIT")
    to = address(family, dice.choice([1, 2]), 1)
    to = to if family == 4 else f"[{to}]"
    dnat = f"-p tcp --dport {dice.choice(PORTS)} -j DNAT --to-destination {to}:{dice.choice(PORTS)}"
    return "\n".join([*lines, "*nat", f"-A PREROUTING {dnat}", "COMMIT", ""])
