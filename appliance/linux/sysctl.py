"""Sets the kernel's network sysctls."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_NET = Path("/proc/sys/net")

_GLOBAL = {
    # For these two, the kernel uses the higher of `all` and the interface's own value. With `all` at 0, a twin can turn
    # them off while other interfaces keep their own values.
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/all/send_redirects": 0,
    # Linux routes the punted packets, so it should avoid a dead next hop as the dataplane does.
    "ipv4/fib_multipath_use_neigh": 1,
    # These make room for the neighbours of the largest fabrics. gc_thresh1 stays low, because Linux never removes
    # unused entries while it has fewer than that.
    "ipv4/neigh/default/gc_thresh2": 98304,
    "ipv4/neigh/default/gc_thresh3": 131072,
    "ipv6/neigh/default/gc_thresh2": 98304,
    "ipv6/neigh/default/gc_thresh3": 131072,
}

_TWIN = {
    # When one of Linux's own packets is too big, the dataplane's ICMP error comes from the gateway's own address.
    "ipv4/conf/{}/accept_local": 1,
    "ipv4/conf/{}/rp_filter": 0,
    # These make a twin act as a router, for example in its neighbour advertisements. Other interfaces do not change.
    "ipv4/conf/{}/forwarding": 1,
    "ipv6/conf/{}/forwarding": 1,
    "ipv4/conf/{}/send_redirects": 0,
    "ipv4/conf/{}/accept_redirects": 0,
    "ipv6/conf/{}/accept_redirects": 0,
    "ipv6/conf/{}/accept_ra": 0,
    # ARP replies and requests use only the link's own addresses.
    "ipv4/conf/{}/arp_ignore": 1,
    "ipv4/conf/{}/arp_announce": 2,
    "ipv4/conf/{}/promote_secondaries": 1,
    "ipv6/conf/{}/disable_ipv6": 0,
    "ipv6/conf/{}/keep_addr_on_down": 1,
    # Linux must not make a link-local address. We derive it from the port, which may be found after the twin is made.
    "ipv6/conf/{}/addr_gen_mode": 1,
    # When an address moves to another MAC, Linux follows it at once.
    "ipv4/neigh/{}/locktime": 0,
    "ipv4/neigh/{}/gc_stale_time": 300,
    "ipv6/neigh/{}/gc_stale_time": 300,
}

_BRIDGE = {"ipv4/conf/{}/arp_evict_nocarrier": 0, "ipv6/conf/{}/ndisc_evict_nocarrier": 0}


def _differs(name: str, value: int) -> bool:
    # The file may be missing. An interface has no IPv6 settings if its MTU is below 1280, and only the initial network
    # namespace has the neighbour limits.
    with suppress(FileNotFoundError):
        return (_NET / name).read_text().strip() != str(value)
    return False


def _write(name: str, value: int) -> None:
    with suppress(FileNotFoundError):  # The interface has just gone.
        if _differs(name, value):
            (_NET / name).write_text(str(value))


def differences(twins: Iterable[str], bridges: Iterable[str]) -> Iterator[str]:
    """Yields each of our settings that has another value now."""
    for settings, names in ((_GLOBAL, [""]), (_TWIN, twins), (_BRIDGE, bridges)):
        wanted = ((key.format(name), value) for name in names for key, value in settings.items())
        yield from (f"the sysctl net/{key}" for key, value in wanted if _differs(key, value))


def prepare_system() -> None:
    for name, value in _GLOBAL.items():
        _write(name, value)


def prepare_twin(twin: str) -> None:
    for name, value in _TWIN.items():
        _write(name.format(twin), value)


def prepare_management(interface: str) -> None:
    """Linux would otherwise answer there for the links' addresses, and draw their traffic if they share a segment."""
    with suppress(FileNotFoundError):
        if (_NET / f"ipv4/conf/{interface}/arp_ignore").read_text().strip() == "0":
            _write(f"ipv4/conf/{interface}/arp_ignore", 1)


def keep_neighbours_without_carrier(twin: str) -> None:
    for name, value in _BRIDGE.items():
        _write(name.format(twin), value)


def ignore_ip(interface: str) -> None:
    """Makes Linux drop all IP that arrives on the interface, without needing nftables.

    The interface has no address, so the reverse path filter drops all its IPv4.
    """
    _write(f"ipv4/conf/{interface}/rp_filter", 1)
    _write(f"ipv6/conf/{interface}/disable_ipv6", 1)


def accept_ip(interface: str) -> None:
    _write(f"ipv4/conf/{interface}/rp_filter", int((_NET / "ipv4/conf/default/rp_filter").read_text()))
    _write(f"ipv6/conf/{interface}/disable_ipv6", 0)


def tracking(name: str) -> int:
    """Returns one of conntrack's settings, or 0 if conntrack is not loaded."""
    with suppress(FileNotFoundError):
        return int((_NET / f"netfilter/nf_conntrack_{name}").read_text())
    return 0


def prepare_conntrack() -> None:
    """Sizes conntrack for twice as many flows as can be offloaded, or for as many as fit a twelfth of the memory."""
    most = min(2**21, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4096)
    _write("netfilter/nf_conntrack_acct", 1)
    # By default, Linux never reports on a flow that began while no program was listening.
    _write("netfilter/nf_conntrack_events", 1)
    # Without this, Linux's ICMP errors about forwarded packets could leave by the management port.
    _write("ipv4/icmp_errors_use_inbound_ifaddr", 1)
    # The buckets are set first, because resizing them also changes the limit. Only the initial network namespace may
    # set either.
    with suppress(PermissionError):
        for name, least in (("buckets", most // 2), ("max", max(most, tracking("max")))):
            if tracking(name) < least:
                _write(f"netfilter/nf_conntrack_{name}", least)


def accept_any_sequence_numbers() -> None:
    """This is never undone, because that would stop each connection that has come to rely on it."""
    _write("netfilter/nf_conntrack_tcp_be_liberal", 1)


def reflect_marks() -> None:
    """Gives a reset or an ICMP error the mark of the packet that it answers, which leads it back into the VRF."""
    for family in "ipv4", "ipv6":
        _write(f"{family}/fwmark_reflect", 1)


class Ipv6Forwarding:
    """Controls `net.ipv6.conf.all.forwarding`, without which Linux forwards IPv6 on no interface.

    The file `marker` exists while the setting is on because we turned it on.
    """

    def __init__(self, marker: Path) -> None:
        self._marker = marker

    @property
    def is_ours_to_set(self) -> bool:
        return self._marker.exists() or self.is_off

    @property
    def is_off(self) -> bool:
        return _differs("ipv6/conf/all/forwarding", 1)

    def set(self, is_on: bool) -> None:
        if not (self.is_off if is_on else self._marker.exists()):
            return
        # Writing `all` overwrites each interface's own setting, which decides whether it acts as a host or a router. So
        # those are read first, and restored afterwards.
        own = {path.parent.name: int(path.read_text()) for path in _NET.glob("ipv6/conf/*/forwarding")}
        self._marker.touch()
        _write("ipv6/conf/all/forwarding", int(is_on))
        for name in own.keys() - {"all"}:
            _write(f"ipv6/conf/{name}/forwarding", own[name])
        if not is_on:
            self._marker.unlink()
