"""Generates random sites that combine the features, and random changes to them."""

from dataclasses import replace

from tests.stack.model import Link, Nat, Route, Rule, Side, Site, address, prefix
from tests.support.stack.network import ETHERNET, FABRIC, PARTITION, vlan
from tests.support.stack.packets import ICMP, TCP, UDP

SEGMENTS = (ETHERNET, vlan(7), vlan(8), FABRIC, PARTITION)
SUBNETS = range(1, 8)
FAR, FARTHER = 50, 60  # These subnets lie behind routers. Only a default route leads to the second.
PORTS = (22, 80)


def host_on(segment):
    """Returns the last number in the addresses of the segment's only host, which also acts as a router."""
    return 10 + SEGMENTS.index(segment)


def draw_links(random, has_vrfs):
    places = [(each,) for each in SEGMENTS]
    if random.random() < 0.3:
        places = [(ETHERNET, FABRIC), (vlan(7),), (vlan(8),), (PARTITION,)]
    if random.random() < 0.3:
        places.remove((vlan(8),))
    # Links of the same kind may swap their names from one site to the next. Any links may swap their subnets.
    names = {True: random.sample(["eth0", "eth1", "eth2"], 3), False: random.sample(["ib0", "ib1"], 2)}
    subnets = random.sample(SUBNETS, len(SUBNETS)) if random.random() < 0.5 else list(SUBNETS)
    tenants = {(vlan(8),), (PARTITION,)} if has_vrfs and random.random() < 0.8 else set()
    return tuple(
        Link(
            "br0" if len(segments) > 1 else names[segments[0].is_ethernet].pop(),
            segments,
            tuple(subnets.pop() for _ in range(1 + (number < 2 and random.random() < 0.4))),
            "red" if segments in tenants else None,
        )
        for number, segments in enumerate(places)
    )


def draw_routes(random, links):
    routes = []
    for targets in (prefix(4, FAR), prefix(6, FAR)), ("0.0.0.0/0", "::/0"):
        for metric, link in enumerate(random.sample(links, random.choice([0, 1, 2, 2, 3])), 1):
            for version, to in zip((4, 6), targets, strict=True):
                routes.append(Route(to, link, address(version, link.subnets[0], host_on(link.segments[0])), metric))
    return tuple(routes)


def draw_prefixes(random, links):
    """Returns the prefixes of one random host or subnet, for IPv4 alone or for both families."""
    link = random.choice(links)
    subnet, host = random.choice([*link.subnets, FAR]), host_on(random.choice(link.segments))
    is_host = random.random() < 0.5 and subnet != FAR
    return tuple(
        address(v, subnet, host) if is_host else prefix(v, subnet) for v in random.choice([(4,), (4, 6), (4, 6)])
    )


def draw_nat(random, links):
    rules, inside = [], random.choice(links)
    for out in random.choices([link for link in links if link != inside], k=random.choice([0, 1, 1, 2, 3])):
        version = random.choice([4, 4, 6])
        if all((nat.out, nat.version) != (out, version) for nat in rules):
            exceptions = draw_prefixes(random, [out]) if random.random() < 0.3 else ()
            forward = (
                address(version, inside.subnets[0], host_on(inside.segments[0])) if random.random() < 0.4 else None
            )
            rules.append(
                Nat(prefix(version, inside.subnets[0]), inside, out, exceptions, random.random() < 0.5, forward)
            )
    return tuple(rules)


def draw_rules(random, links, routes):
    # The gateway refuses a rule that names a prefix that lies only in a VRF.
    avoided = {route.to for route in routes if route.link.vrf}

    def side():
        prefixes = draw_prefixes(random, links) if random.random() < 0.35 else ()
        return Side(random.choice(links) if random.random() < 0.35 else None, () if avoided & {*prefixes} else prefixes)

    def rule():
        protocol = random.choice([None, None, TCP, UDP, ICMP])
        port = random.choice([None, *PORTS]) if protocol != ICMP else None
        return Rule(random.random() < 0.7, side(), side(), protocol, port)

    return tuple(rule() for _ in range(random.choice([0, 1, 2, 4])))


def draw(random, has_vrfs, old=None):
    """Returns a random site. Most often it differs from `old` in only one or two sections."""
    if old is None or random.random() < 0.25:
        old, sections = Site(draw_links(random, has_vrfs)), None
    else:
        sections = random.sample(["routes", "routes", "nat", "nat", "rules", "outbound_only", "multicast", "shared"], 2)
    routed = [link for link in old.links if link.vrf is None]
    plain = [link for link in routed if len(link.segments) == 1]
    routes = draw_routes(random, old.links) if not sections or "routes" in sections else old.routes
    new = {
        "nat": draw_nat(random, routed),
        "rules": draw_rules(random, routed, routes),
        "outbound_only": random.choice(routed) if random.random() < 0.4 else None,
        "multicast": tuple(random.sample(plain, min(3, len(plain)))) if random.random() < 0.5 and plain[1:] else (),
        "shared": random.choice(plain) if random.random() < 0.5 else None,
    }
    changed = sections or new
    if has_vrfs and routes != old.routes:
        changed = [*changed, "rules"]
    return replace(
        old, routes=routes, offloads=random.random() < 0.3, **{key: new[key] for key in new if key in changed}
    )
