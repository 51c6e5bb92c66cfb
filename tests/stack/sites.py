"""Generates random sites that combine the features, and random changes to them."""

from dataclasses import replace

from tests.stack.model import TENANTS, Link, Nat, Route, Rule, Side, Site, address, prefix
from tests.support.stack.network import ETHERNET, FABRIC, PARTITION, Segment, vlan
from tests.support.stack.packets import ICMP, TCP, UDP

SEGMENTS = (ETHERNET, vlan(7), vlan(8), FABRIC, PARTITION)
# The tenant red has two of those. Blue has a double of each, with the same addresses.
DOUBLES = {vlan(8): vlan(9), PARTITION: Segment(False, 0x8002)}
SUBNETS = range(1, 8)
FAR, FARTHER = 50, 60  # These subnets lie behind routers. Only a default route leads to the second.
PORTS = (22, 80)


def host_on(segment):
    """Returns the last number in the addresses of the segment's only host, which also acts as a router."""
    return 10 + SEGMENTS.index(next((red for red, blue in DOUBLES.items() if blue == segment), segment))


def draw_links(random, has_vrfs):
    places = [(each,) for each in SEGMENTS]
    if random.random() < 0.3:
        places = [(ETHERNET, FABRIC), (vlan(7),), (vlan(8),), (PARTITION,)]
    if random.random() < 0.3:
        places.remove((vlan(8),))
    # Links of the same kind may swap their names from one site to the next. Any links may swap their subnets.
    names = {True: random.sample(["eth0", "eth1", "eth2"], 3), False: random.sample(["ib0", "ib1"], 2)}
    subnets = random.sample(SUBNETS, len(SUBNETS)) if random.random() < 0.5 else list(SUBNETS)
    tenants = {(each,) for each in DOUBLES} if has_vrfs and random.random() < 0.9 else set()
    links = [
        Link(
            "br0" if len(segments) > 1 else names[segments[0].is_ethernet].pop(),
            segments,
            tuple(subnets.pop() for _ in range(1 + (number < 2 and random.random() < 0.4))),
            "red" if segments in tenants else None,
        )
        for number, segments in enumerate(places)
    ]
    if tenants and random.random() < 0.3:  # A tenant may have a subnet of the default VRF too.
        links[-1] = replace(links[-1], subnets=links[1].subnets[:1])
    red = [link for link in links if link.vrf]
    if red and random.random() < 0.85:
        links += (Link(f"blue-{link.name}", (DOUBLES[link.segments[0]],), link.subnets, "blue") for link in red)
    return tuple(links)


def draw_routes(random, links):
    routes = []
    for targets in (prefix(4, FAR), prefix(6, FAR)), ("0.0.0.0/0", "::/0"):
        for metric, link in enumerate(random.sample(links, min(len(links), random.choice([0, 1, 2, 2, 3]))), 1):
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


def draw_exits(random, inside, links):
    """Returns the NAT rules by which a tenant's link reaches the default VRF's."""
    rules = []
    for out in random.sample(links, random.choice([0, 1, 1, 2])):
        for version in random.choice([(4,), (4, 6), (4, 6)]) if out.subnets[0] != inside.subnets[0] else ():
            host = address(version, inside.subnets[0], host_on(inside.segments[0]))
            service = address(version, out.subnets[0], host_on(out.segments[0]))
            to = random.choice([(), (), (service,), (prefix(version, FAR), service)])
            forward = host if random.random() < 0.4 else None
            rules.append(Nat(prefix(version, inside.subnets[0]), inside, out, (), True, forward, to))
    return tuple(rules)


def draw_rules(random, links, avoided=frozenset()):
    def side():
        prefixes = draw_prefixes(random, links) if random.random() < 0.35 else ()
        return Side(random.choice(links) if random.random() < 0.35 else None, () if avoided & {*prefixes} else prefixes)

    def rule():
        protocol = random.choice([None, None, TCP, UDP, ICMP])
        port = random.choice([None, *PORTS]) if protocol != ICMP else None
        return Rule(random.random() < 0.7, side(), side(), protocol, port)

    return tuple(rule() for _ in range(random.choice([0, 1, 2, 4])))


def with_tenants(random, site, changed):
    """Draws the tenants' part of each section in `changed`, which so far has only that of the default VRF."""
    default = [link for link in site.links if link.vrf is None]
    for vrf in TENANTS:
        if not (own := [link for link in site.links if link.vrf == vrf]):
            continue
        if "nat" in changed:
            within = draw_nat(random, own) if own[1:] else ()
            site = replace(site, nat=site.nat + within + draw_exits(random, random.choice(own), default))
        rules = tuple(
            replace(rule, vrf=vrf, rejects=rule.denies and random.random() < 0.4, is_watched=random.random() < 0.4)
            for rule in draw_rules(random, own + site.exits(vrf))
        )
        site = replace(site, rules=site.rules + rules * ("rules" in changed))
        if "multicast" in changed and own[1:] and random.random() < 0.6:
            site = replace(site, multicast=(*site.multicast, *own))
        if "outbound_only" in changed and random.random() < 0.25:
            site = replace(site, outbound_only=random.choice(own))
    tenants = [link for link in site.links if link.vrf]
    if "shared" in changed:
        site = replace(site, sharing_tenants=tuple(link for link in tenants if random.random() < 0.6))
    return replace(site, served=tuple(link for link in tenants if random.random() < 0.4))


def draw(random, has_vrfs, old=None):
    """Returns a random site. Most often it differs from `old` in only one or two sections."""
    if old is None or random.random() < 0.25:
        old, sections = Site(draw_links(random, has_vrfs)), None
    else:
        sections = random.sample(["routes", "routes", "nat", "nat", "rules", "outbound_only", "multicast", "shared"], 2)
    routed = [link for link in old.links if link.vrf is None]
    plain = [link for link in routed if len(link.segments) == 1]
    routes = old.routes
    if not sections or "routes" in sections:
        routes = draw_routes(random, routed)
        routes += draw_routes(random, [link for link in old.links if link.vrf]) if routed != [*old.links] else ()
    new = {
        "nat": draw_nat(random, routed),
        # The gateway refuses a rule of the default VRF that names a prefix that lies only in another.
        "rules": draw_rules(random, routed, {route.to for route in routes if route.link.vrf}),
        "outbound_only": random.choice(routed) if random.random() < 0.4 else None,
        "multicast": tuple(random.sample(plain, min(3, len(plain)))) if random.random() < 0.5 and plain[1:] else (),
        "shared": random.choice(plain) if random.random() < 0.5 else None,
    }
    changed = sections or new
    if has_vrfs and (routes != old.routes or "nat" in changed):
        changed = [*changed, "rules"]
    site = replace(
        old, routes=routes, offloads=random.random() < 0.3, **{key: new[key] for key in new if key in changed}
    )
    return with_tenants(random, site, changed) if has_vrfs else site
