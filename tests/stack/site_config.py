"""Writes the config of a site of the model. Each section is written as JSON, which is valid YAML."""

import json

from tests.stack.model import FORWARDED_PORT, FORWARDED_TO, GROUPS, PROTOCOLS, address, prefix


def text_of(site):
    config = {"version": 1, **_links(site)}
    config["routes"] = [{"to": x.to, "via": x.via, "link": x.link.name, "metric": x.metric} for x in site.routes]
    config["nat"] = [*map(_nat, site.nat)]
    config["firewall"] = {"rules": [_rule(rule, number) for number, rule in enumerate(site.rules)]}
    if site.outbound_only:
        config["firewall"]["outbound_only"] = site.outbound_only.name
    if site.multicast:
        vrfs = dict.fromkeys(link.vrf for link in site.multicast)
        lists = [[link.name for link in site.multicast if link.vrf == vrf] for vrf in vrfs]
        config["multicast"] = {"groups": [{"group": x, "links": names} for x in GROUPS.values() for names in lists]}
    if site.shared:
        addresses = [f"{link.virtual}%{link.vrf}" if link.vrf else link.virtual for link in site.shared_links]
        config["redundancy"] = {"id": 51, "addresses": addresses}
    config["flows"] = {"offload_above": 1 if site.offloads else "off"}
    config |= _services(site.served) if site.served else {}
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in config.items())


def _links(site):
    config = {"ethernet": {}, "infiniband": {}, "bridges": {}}
    for link in site.links:
        addresses = [address(v, each, 1) + ("/24" if v == 4 else "/64") for v in (4, 6) for each in link.subnets]
        own = {"addresses": addresses, **({"vrf": link.vrf} if link.vrf else {})}
        own |= {"rate": "10G"} if link in site.served else {}
        is_bridge = len(link.segments) > 1
        names = [f"member{place}" for place in range(len(link.segments))] if is_bridge else [link.name]
        if is_bridge:
            config["bridges"][link.name] = {"links": names, **own}
        for name, segment in zip(names, link.segments, strict=True):
            port = {"port": "0000:03:00.0", **({"vlan": segment.number} if segment.number else {})}
            place = port if segment.is_ethernet else {"pkey": hex(segment.number)}
            config["ethernet" if segment.is_ethernet else "infiniband"][name] = place | ({} if is_bridge else own)
    return config


def _services(links):
    neighbours = [{"address": address(4, x.subnets[0], 254), "as": 64496, "vrf": x.vrf} for x in links]
    return {
        "dhcp": {link.name: {"range": f"{address(4, link.subnets[0], 150)}-199"} for link in links},
        "dns": {"links": [link.name for link in links], "servers": "203.0.113.53"},
        "bgp": {"as": 64512, "neighbours": neighbours},
        "peers": [{"match": prefix(4, link.subnets[0]), "vrf": link.vrf, "mtu": 1400, "rate": "1G"} for link in links],
    }


def _nat(nat):
    section = {"from": nat.source, "out": nat.out.name, "except": list(nat.exceptions)}
    if nat.leaves_vrf:
        section |= {"vrf": nat.vrf, "to": list(nat.destinations)}
    if nat.has_pool:
        section["pool"] = "-".join(nat.addresses)
    if nat.forward:
        host = nat.forward if nat.version == 4 else f"[{nat.forward}]"
        section["forward"] = [{"port": FORWARDED_PORT, "to": f"{host}:{FORWARDED_TO}"}]
    return section


def _rule(rule, number):
    section = {"action": "reject" if rule.rejects else "deny" if rule.denies else "allow"}
    for key, side in ("from", rule.source), ("to", rule.destination):
        if names := [*([side.link.name] if side.link else []), *side.prefixes]:
            section[key] = names
    more = {"protocol": PROTOCOLS.get(rule.protocol), "ports": rule.port, "vrf": rule.vrf}
    more |= {"name": f"rule{number}", "log": "on"} if rule.is_watched else {}
    return section | {key: value for key, value in more.items() if value}
