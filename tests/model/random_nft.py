"""Seeded native rulesets over what the model claims to decide."""

from tests.model.random_rules import PORTS, address

# Priorities that nothing else has: the order of two chains with the same one is not listed.
_PREROUTING = [-310, -190, -120, -90, 20]
_INPUT = [-160, -5, 10, 110]


def _matches(dice, family):
    ip, bits = ("ip", 32) if family == 4 else ("ip6", 128)
    no = dice.choice(["", "", "!= "])
    low, high = sorted(dice.sample(PORTS, 2))
    protocol = dice.choice(["tcp", "udp"])
    host = address(family, dice.choice([1, 2]), dice.choice([1, 2, 9]))
    net = f"{address(family, dice.choice([1, 2]), 0)}/{bits - dice.choice([2, 3, 8])}"
    by_port = [
        f"meta l4proto {no}{protocol}",
        f"{protocol} dport {no}{low}",
        f"{protocol} dport {no}{low}-{high}",
        f"{protocol} dport {dice.choice(['<', '<=', '>', '>='])} {low}",
        f"{protocol} dport {no}{{ 1, {low}-{high} }}",
        f"{protocol} dport {no}@ports",
        f"{protocol} dport & 0xf0f0 == {low & 0xF0F0}",
        f"meta l4proto {{ tcp, udp }} th dport {no}$some",
        f"meta l4proto {protocol} ct original proto-dst {no}{low}",
        f"{ip} saddr . {protocol} dport {no}@pairs",
        f"iifname . {protocol} dport {{ eth0 . {low}, cali7 . {high} }}",
        f"tcp flags {no}{dice.choice(['syn', 'ack'])}",
        f"tcp flags & (syn | ack) {no or '== '}{dice.choice(['syn', 'ack', '0'])}",
    ]
    states = ["new", "invalid", "untracked", "established,related", "{ new, untracked }"]
    others = [
        f"{ip} {dice.choice('sd')}addr {no}{dice.choice([host, net])}",
        f"{ip} saddr {no}{address(family, 1, 3)}-{address(family, 2, 2)}",
        f"{ip} saddr {no}@nets",
        f"iifname {no}" + dice.choice(["eth0", '"cali*"', '"e*"', "cali", "{ lo, eth0 }"]),
        f"iif {no}{dice.choice(['eth0', 'lo'])}",
        f"ct state {no}{dice.choice(states)}",
        f"ct status {dice.choice(['dnat', 'snat', '! dnat', 'confirmed'])}",
        f"ct direction {dice.choice(['original', 'reply'])}",
        f"ct original {ip} daddr {no}{host}",
        f"{dice.choice(['meta', 'ct'])} mark {no}{dice.choice(['0', '1', '2-3', '{ 1, 2 }'])}",
        f"{dice.choice(['meta', 'ct'])} mark & 2 {no or '== '}{dice.choice([0, 2])}",
        f"fib {dice.choice('sd')}addr type {no}{dice.choice(['local', 'unicast', 'multicast'])}",
        f"meta pkttype {no}{dice.choice(['host', 'multicast'])}",
    ]
    chosen = dice.sample(by_port, dice.choice([0, 1, 1]))
    return chosen + dice.sample(others, dice.choice([0 if chosen else 1, 1]))


def _change(dice):
    target, source = (dice.choice(["meta", "ct"]) for _ in range(2))
    return dice.choice([
        f"{target} mark set {dice.randrange(4)}",
        f"{target} mark set {source} mark",
        f"{target} mark set {source} mark {dice.choice('&|^')} {dice.randrange(1, 4)}",
        f"{target} mark set iifname map {{ eth0 : {dice.randrange(4)} }}",
        "counter",
        "notrack",
    ])  # fmt: skip


def _ending(dice, later):
    verdicts = ["accept", "accept", "drop", "return", "continue"]
    verdicts += [f"{verb} {chain}" for chain in later for verb in ("jump", "jump", "goto")]
    first, second = dice.choice(verdicts), dice.choice(verdicts)
    return dice.choice([
        first,
        first,
        first,
        "",
        "reject with icmpx type admin-prohibited",
        f"meta mark vmap {{ 0 : {first}, 1-2 : {second} }}",
        f"ct state vmap {{ new : {first}, untracked : {second} }}",
        "meta l4proto . th dport vmap @services" if "leaf" in later else first,
    ])  # fmt: skip


def _rules(dice, family, later, most):
    for _ in range(dice.randint(1, most)):
        words = _matches(dice, family)
        if dice.random() < 0.4:
            words += [_change(dice), *[f"meta mark != {dice.randrange(4)}"] * dice.randrange(2)]
        ending = _ending(dice, later)
        # nft 1.0.6 lists these two together in a form that it cannot load again.
        is_unlistable = "proto-dst" in words[0] and "th dport" in ending
        yield " ".join([*words, "accept" if is_unlistable else ending])


def ruleset(dice, family):
    ip, bits = ("ip", 32) if family == 4 else ("ip6", 128)
    net = f"{address(family, 1, 0)}/{bits - 2}"
    lines = [
        "flush ruleset",
        f"define some = {{ {dice.choice(PORTS)}, 7 }}",
        "table inet mixed {",
        f"set ports {{ type inet_service; elements = {{ 22, {dice.choice(PORTS[1:])} }} }}",
        f"set nets {{ typeof {ip} saddr; flags interval; elements = {{ {net} }}; }}",
        f"set pairs {{ type ipv{family}_addr . inet_service; flags interval",
        f"elements = {{ {net} . 22-2379, {address(family, 2, 9)} . 179 }} }}",
        "map services { type inet_proto . inet_service : verdict",
        "elements = { tcp . 22 : accept, udp . 179 : drop, tcp . 2380 : jump leaf } }",
    ]
    for name, later in (("leaf", []), ("middle", ["leaf"])):
        lines += [f"chain {name} {{", *_rules(dice, family, later, 3), "}"]
    for hook, priorities in (("prerouting", _PREROUTING), ("input", _INPUT)):
        for number, priority in enumerate(dice.sample(priorities, 2)):
            policy = dice.choice(["accept"] * (3 if hook == "input" else 20) + ["drop"])
            lines += [
                f"chain {hook}{number} {{",
                f"type filter hook {hook} priority {priority}; policy {policy};",
                "meta l4proto { icmp, ipv6-icmp } accept",
                *_rules(dice, family, ["middle", "leaf"], 4 if hook == "input" else 2),
                "}",
            ]
    lines += ["}", f"add table {ip} translate"]
    # Which of its addresses a redirect gives, only the node knows.
    to_port = "dnat" if any(f"{ip} daddr" in line for line in lines) else "redirect"
    for name, priority in zip("ab", dice.sample([-150, -95, 30], 2), strict=True):
        to, old, new = address(family, dice.choice([1, 2]), 1), *dice.sample(PORTS, 2)
        rule = dice.choice([
            f"tcp dport {old} dnat to {to if family == 4 else f'[{to}]'}:{new}",
            f"udp dport {old} {to_port} to :{new}",
            f"meta l4proto tcp dnat {ip} addr . port to tcp dport map {{ {old} : {to} . {new} }}",
        ])  # fmt: skip
        lines += [
            f"add chain {ip} translate {name} {{ type nat hook prerouting priority {priority}; }}",
            f"add rule {ip} translate {name} {rule}",
        ]
    return "\n".join([*lines, ""])


def iptables_layer(dice, family, program):
    """The two backends use different tables, so that their order is certain."""
    name, hook = ("mangle", "PREROUTING") if program.endswith("legacy") else ("filter", "INPUT")
    targets = ["DROP", "ACCEPT", f"MARK --set-xmark {dice.randrange(4)}/3"]
    tests = [
        f"-p tcp --dport {dice.choice(PORTS)}",
        f"-p udp -m multiport --dports 1,{dice.choice(PORTS)}",
        f"-p tcp -m mark --mark {dice.randrange(1, 4)}",
        f"-p udp -s {address(family, 1, 3)}",
        "-p tcp -m conntrack --ctstate DNAT",
    ]
    rules = [f"-A {hook} {test} -j {dice.choice(targets)}" for test in dice.sample(tests, 3)]
    return "\n".join([f"*{name}", *rules, "COMMIT", ""])
