"""Turns the section `management` into files for Linux's own services, and into routing rules.

The management port's routes are in a routing table of their own. The dataplane never sees that table, so it forwards
nothing by those routes. The gateway's own traffic uses the table first, so a default route on a link does not lead it
into a dataplane that may be down.
"""

from appliance.config.model import Config
from appliance.config.scalars import EthernetPort, MacPort, NamedPort
from appliance.features.management.config import MANAGEMENT, ManagementConfig, SyslogServer

TABLE = 7299
# Traffic from a link's subnet jumps to this priority to skip the management table. It comes just before applianced's
# rules that steer around dead next hops, and the main table follows those.
_LINKS_PRIORITY = 32399


def network_file(management: ManagementConfig, port: EthernetPort) -> str:
    if isinstance(port, MacPort | NamedPort):
        match = f"{'MACAddress' if isinstance(port, MacPort) else 'Name'}={port}"
    else:
        match = f"Path=pci-{port.address}"
    is_dynamic = "no" if management.addresses else "yes"
    lines = ["[Match]", match, "Kind=!*", "[Network]", f"DHCP={is_dynamic}", f"IPv6AcceptRA={is_dynamic}"]
    uses_dns = f"UseDNS={not management.dns}"
    for_both = uses_dns, f"UseNTP={not management.ntp}", "UseHostname=no"
    lines += ["[DHCPv4]", f"RouteTable={TABLE}", "ClientIdentifier=mac", "UseDomains=yes", *for_both]
    lines += ["[DHCPv6]", *for_both, "[IPv6AcceptRA]", f"RouteTable={TABLE}", uses_dns]
    for address in management.addresses:
        lines += ["[Address]", f"Address={address}", "AddPrefixRoute=no"]
        lines += ["[Route]", f"Destination={address.network}", f"Table={TABLE}"]
    for metric, router in enumerate(management.routers, 1):
        lines += ["[Route]", f"Gateway={router}", "GatewayOnLink=yes", f"Table={TABLE}", f"Metric={metric}"]
    return "\n".join(lines) + "\n"


def routing_rules(config: Config) -> list[str]:
    """Returns the routing rules, as arguments for `ip rule`.

    They send the gateway's own traffic out of a link only if it is from or to a link's subnet.
    """
    if MANAGEMENT.of(config).port is None:
        return []
    subnets = dict.fromkeys(own.network for link in config.twinned if not link.vrf for own in link.addresses)
    rules: list[tuple[int, int, str]] = []
    for subnet in (subnet for subnet in subnets if not (subnet.version == 6 and subnet.is_link_local)):
        # An answer must go back the way that its request came, so the rule for destinations should match only packets
        # whose source is not chosen yet. Only IPv4 can match that. For IPv6, the rules at priority 7297 first send
        # packets that have a source to the management table.
        unbound = "from 0.0.0.0/32 " * (subnet.version == 4)
        rules += [
            (subnet.version, 7295, f"from {subnet} goto {_LINKS_PRIORITY}"),
            (subnet.version, 7298, f"{unbound}to {subnet} lookup main"),
        ]
    rules += [(6, 7297, f"from {half} lookup {TABLE}") for half in ("::/1", "8000::/1")]
    rules += [(version, 7299, f"lookup {TABLE}") for version in (4, 6)]
    rules += [(version, _LINKS_PRIORITY, "nop") for version in (4, 6)]
    return [f"-{version} priority {priority} iif lo {rule}" for version, priority, rule in rules]


def resolver_file(management: ManagementConfig) -> str:
    return f"[Resolve]\nDNS={' '.join(map(str, management.dns))}\n"


def time_file(management: ManagementConfig) -> str:
    return f"[Time]\nNTP={' '.join(management.ntp)}\n"


def syslog_file(server: SyslogServer) -> str:
    """Returns rsyslog's config for sending the journal to the server.

    While the server is unreachable, up to 10,000 lines are queued. They are sent at 1,000 a second, because UDP would
    lose a faster burst.
    """
    return f"""\
global(workDirectory="/var/lib/appliance-syslog")
module(load="imjournal" StateFile="position" PersistStateInterval="100" FileCreateMode="0600")
action(type="omfwd" target="{server.host}" port="{server.port}" protocol="{server.protocol}"
       template="RSYSLOG_SyslogProtocol23Format"
       queue.type="LinkedList" queue.size="10000" queue.timeoutEnqueue="0"
       queue.dequeueBatchSize="10" queue.dequeueSlowdown="10000"
       action.resumeRetryCount="-1" action.resumeInterval="5" action.resumeIntervalMax="30")
"""
