"""The machine around the daemon. Unlike a session with the dataplane, this lasts as long as the process."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from random import getrandbits

from appliance.addresses import IPInterface
from appliance.config.model import Config
from appliance.daemon.mads import Mads
from appliance.daemon.protection import Protection
from appliance.daemon.routing import Routing
from appliance.daemon.ruleset import Ruleset
from appliance.linux.kernel import Kernel
from appliance.linux.mirror import NeighbourKey
from appliance.linux.nics import Nics
from appliance.linux.sysctl import Ipv6Forwarding
from appliance.locations import IPV6_FORWARDING, SITE_TABLES, TAKEN_NICS

COUNTERS = {
    "mads_sent": "management datagrams (MADs) sent",
    "mads_received": "MADs received",
    "mads_unsent": "MADs that the kernel would not send",
    "mads_malformed": "MADs that made no sense",
    "mads_stray": "MADs that belong to no request or connection of ours",
    "sa_join_failures": "joins of a group that were refused or went unanswered",
    "sa_send_only_failures": "groups that we could not send to, mostly for lack of listeners",
    "sa_send_only_overflows": "groups that we did not join, as too many were in use",
    "sa_path_queries": "paths asked for",
    "sa_path_failures": "paths that were refused or went unanswered",
    "sa_notices": "reports of a port or a group that has come or gone",
    "sa_subscription_failures": "subscriptions to such reports that were refused or went unanswered",
    "cm_opened": "connections opened to peers",
    "cm_accepted": "connections accepted from peers",
    "cm_requests_rejected": "requests for a connection that we rejected",
    "cm_request_overflows": "those of them that found no room, in all or for their port",
    "cm_repeated_requests": "requests for a connection that came again",
    "cm_stale_connections": "connections that the peer had forgotten",
    "cm_timeouts": "connection messages that went unanswered",
    "cm_failed": "connections that broke",
    "cm_qp_failures": "connections for which no queue pair could be set up",
    "cm_fallbacks": "times that a peer fell back to datagrams",
    "cm_idle_closes": "connections closed for being idle",
    "cm_evictions": "connections closed to make room for another",
    "multicast_overflows": "reports of a group that was not learnt, as too many were",
    "multicast_bad_reports": "IGMP and MLD reports that made no sense",
    "multicast_proxy_failures": "groups that Linux would not join on a twin",
    "neighbour_overflows": "addresses left unresolved, as too many were waiting",
    "became_master": "times that we took over a group's virtual addresses",
    "bad_hellos": "hellos from a partner that made no sense, or came from too many",
    "netlink_overruns": "times that the kernel's events came too fast",
    "netlink_resyncs": "times that the kernel's tables were read in full",
    "rules_restored": "times that our nftables rules were changed or deleted, and had to be put back",
    "dataplane_sessions": "times that we connected to the dataplane",
    "dataplane_refusals": "calls and entries that the dataplane refused",
}


class Host:
    def __init__(self, run_directory: Path, sysfs: Path = Path("/sys")) -> None:
        self.counters: Counter[str] = Counter(dict.fromkeys(COUNTERS, 0))
        self.sysfs = sysfs
        self.kernel = Kernel()
        self.mads = Mads(self.counters)
        self.nics = Nics(sysfs, run_directory / TAKEN_NICS)
        self.run_directory = run_directory
        self.routing = Routing(run_directory)
        self.ruleset = Ruleset(self.counters, run_directory / SITE_TABLES)
        self.protection: Protection | None = None  # the last that was worked out
        self.ipv6_forwarding = Ipv6Forwarding(run_directory / IPV6_FORWARDING)
        self.link_news = asyncio.Event()  # set when a link's state or addresses may have changed
        self.tids: Iterator[int] = count(getrandbits(31))
        # The addresses that we put on each twin, and so may take away again.
        self.own_addresses: defaultdict[str, set[IPInterface]] = defaultdict(set)
        self.silent_routers: set[NeighbourKey] = set()  # Linux forgets them while the dataplane restarts.

    async def check_included(self, config: Config) -> None:
        """Has nftables and FRR read the site's own files."""
        if config.firewall.include:
            await asyncio.to_thread(self.ruleset.site.check, config.firewall.include)
        await asyncio.to_thread(self.routing.check, config)

    def close(self) -> None:
        self.mads.close_all_but(())
        self.kernel.close()
