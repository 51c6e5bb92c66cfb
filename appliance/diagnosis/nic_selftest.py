"""Checks an Ethernet port for `applianctl selftest`."""

from collections.abc import Iterator

from appliance.core.errors import counted
from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.gateway.gateway import Gateway
from appliance.hardware.nic_survey import Nic
from appliance.links.ethernet import EthernetLink


def check_nic(gateway: Gateway | None, workers: int, nic: Nic) -> Iterator[Finding]:
    """Checks a NIC if the config uses it. Opening any other would take it from Linux, and might cut off the login."""
    about = About(f"{nic.port} ({nic.driver or 'no driver'})")
    links = gateway.links.values() if gateway else ()
    link = next(
        (each for each in links if isinstance(each, EthernetLink) and any(map(nic.is_named_by, each.config.ports))),
        None,
    )
    if link is None:
        yield about.skipped("DPDK", "it is in no link of the config")
    elif (port := link.attached) is None:
        yield about.problem("DPDK", Cause.ADAPTER, *cause_and_cure(link.reason or "it is not open"))
    else:
        queues = port["receive_queues"]
        yield about.ok("DPDK", f"{port['driver']} has started it as {link.name}, for MTUs up to {port['max_mtu']}")
        if queues < workers:
            yield about.warning("RSS", Cause.ADAPTER, f"{counted(queues, 'receive queue')} for {workers} workers")
        else:
            yield about.ok("RSS", f"{counted(queues, 'receive queue')}, one for each worker")
        if link.reason:
            yield about.problem("link", Cause.LINK_DOWN, *cause_and_cure(link.reason))
        else:
            yield about.ok("link", f"up, {speed / 1000:g} Gb/s" if (speed := port.get("speed_mbps")) else "up")
