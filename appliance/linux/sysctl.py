"""The kernel's network settings."""

from contextlib import suppress
from pathlib import Path

_NET = Path("/proc/sys/net")

_GLOBAL = {
    # For these two the kernel takes the higher of `all` and the interface's own, so other interfaces keep theirs.
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/all/send_redirects": 0,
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


def disable_ipv6(interface: str) -> None:
    _write(f"ipv6/conf/{interface}/disable_ipv6", 1)


def enable_ipv6(interface: str) -> None:
    _write(f"ipv6/conf/{interface}/disable_ipv6", 0)
