"""The kernel's network settings."""

import os
from contextlib import suppress
from pathlib import Path

_NET = Path("/proc/sys/net")

_GLOBAL = {
    # For these two the kernel takes the higher of `all` and the interface's own, so other interfaces keep theirs.
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/all/send_redirects": 0,
    # What Linux judges, it also routes. It should avoid a dead next hop, as the dataplane does.
    "ipv4/fib_multipath_use_neigh": 1,
    # Room for the largest fabrics. The first threshold stays low: below it nothing unused is ever collected.
    "ipv4/neigh/default/gc_thresh2": 98304,
    "ipv4/neigh/default/gc_thresh3": 131072,
    "ipv6/neigh/default/gc_thresh2": 98304,
    "ipv6/neigh/default/gc_thresh3": 131072,
}

_TWIN = {
    # The dataplane's too-big for one of our own packets comes from our own address.
    "ipv4/conf/{}/accept_local": 1,
    "ipv4/conf/{}/rp_filter": 0,
    # A router's duties, such as the flag in advertisements, without turning other interfaces into routers.
    "ipv4/conf/{}/forwarding": 1,
    "ipv6/conf/{}/forwarding": 1,
    "ipv4/conf/{}/send_redirects": 0,
    "ipv4/conf/{}/accept_redirects": 0,
    "ipv6/conf/{}/accept_redirects": 0,
    "ipv6/conf/{}/accept_ra": 0,
    # Answer and ask only with the link's own addresses.
    "ipv4/conf/{}/arp_ignore": 1,
    "ipv4/conf/{}/arp_announce": 2,
    "ipv4/conf/{}/promote_secondaries": 1,
    "ipv6/conf/{}/disable_ipv6": 0,
    "ipv6/conf/{}/keep_addr_on_down": 1,
    # The link-local address comes from the port, which may be found later than the twin is made.
    "ipv6/conf/{}/addr_gen_mode": 1,
    # An address that moves is followed at once.
    "ipv4/neigh/{}/locktime": 0,
    "ipv4/neigh/{}/gc_stale_time": 300,
    "ipv6/neigh/{}/gc_stale_time": 300,
}


def _write(name: str, value: int) -> None:
    # IPv6 settings are absent below an MTU of 1280, and the neighbour limits outside the first namespace.
    with suppress(FileNotFoundError):
        path = _NET / name
        if path.read_text().strip() != str(value):
            path.write_text(str(value))


def prepare_system() -> None:
    for name, value in _GLOBAL.items():
        _write(name, value)


def prepare_twin(twin: str) -> None:
    for name, value in _TWIN.items():
        _write(name.format(twin), value)


def keep_neighbours_without_carrier(twin: str) -> None:
    _write(f"ipv4/conf/{twin}/arp_evict_nocarrier", 0)
    _write(f"ipv6/conf/{twin}/ndisc_evict_nocarrier", 0)


def ignore_ip(interface: str) -> None:
    """With no address on the interface, the check of the reverse path drops all its IPv4, and needs no nftables."""
    _write(f"ipv4/conf/{interface}/rp_filter", 1)
    _write(f"ipv6/conf/{interface}/disable_ipv6", 1)


def accept_ip(interface: str) -> None:
    _write(f"ipv4/conf/{interface}/rp_filter", int((_NET / "ipv4/conf/default/rp_filter").read_text()))
    _write(f"ipv6/conf/{interface}/disable_ipv6", 0)


def tracking(name: str) -> int:
    """One of conntrack's settings, or 0 if it is not loaded."""
    with suppress(FileNotFoundError):
        return int((_NET / f"netfilter/nf_conntrack_{name}").read_text())
    return 0


def prepare_tracking() -> None:
    """Room for twice the flows that can be offloaded, if they would fit into a twelfth of the memory."""
    most = min(2**21, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4096)
    _write("netfilter/nf_conntrack_acct", 1)
    # Or Linux's ICMP errors about forwarded packets could leave by the management port.
    _write("ipv4/icmp_errors_use_inbound_ifaddr", 1)
    # A resize of the buckets also sets the limit, so they go first. Both belong to the first namespace.
    with suppress(PermissionError):
        for name, least in (("buckets", most // 2), ("max", max(most, tracking("max")))):
            if tracking(name) < least:
                _write(f"netfilter/nf_conntrack_{name}", least)


class Ipv6Forwarding:
    """Linux forwards IPv6 on all interfaces or on none. `note` exists while it does so because of us."""

    def __init__(self, note: Path) -> None:
        self._note = note

    @property
    def is_ours_to_set(self) -> bool:
        switch = _NET / "ipv6/conf/all/forwarding"
        return self._note.exists() or (switch.exists() and switch.read_text().strip() == "0")

    def set(self, is_on: bool) -> None:
        if not (self.is_ours_to_set if is_on else self._note.exists()):
            return
        # It would overwrite each interface's own, which decides whether that acts as a host or a router.
        own = {path.parent.name: int(path.read_text()) for path in _NET.glob("ipv6/conf/*/forwarding")}
        self._note.touch()
        _write("ipv6/conf/all/forwarding", int(is_on))
        for name in own.keys() - {"all"}:
            _write(f"ipv6/conf/{name}/forwarding", own[name])
        if not is_on:
            self._note.unlink()
