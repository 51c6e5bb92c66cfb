"""Checks the NICs of the Ethernet links for `doctor`."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from appliance.config.scalars import Pause
from appliance.core.errors import Refused
from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.hardware.nic_counters import NicCounts, pick_counts, read_kernel_counters
from appliance.hardware.nic_survey import Nic
from appliance.links.ethernet import REPORT_CURE, EthernetLink
from appliance.runtime.varlink import Disconnected

# The counters only ever grow, so a count is worth a warning only if it is also a noticeable share of the traffic.
_TOLERATED = 10
_TOLERATED_SHARE = 1 / 1000


@dataclass(frozen=True, slots=True)
class NicFacts:
    nic: Nic
    pause: Pause | None  # the setting in force, if the driver tells it
    counts: NicCounts


async def ask_port(gateway: Gateway, link: EthernetLink) -> Json | None:
    """Returns what the link's port says about itself, or None if it has gone meanwhile."""
    try:
        return await gateway.dataplane.call("InspectPort", link=link.name)
    except Disconnected:
        raise
    except Refused:
        return None


async def inspect(gateway: Gateway, link: EthernetLink) -> list[NicFacts]:
    port = await ask_port(gateway, link)
    found = []
    for nic, device in zip(link.nics, port["devices"] if port else (), strict=False):
        kernel = {}
        if nic.binding.keeps_netdev:
            kernel = await asyncio.to_thread(read_kernel_counters, nic.shared_netdev_name)
        pause = Pause(device["pause"]) if "pause" in device else None
        found.append(NicFacts(nic, pause, pick_counts(device["counters"], kernel)))
    return found


async def check_nics(gateway: Gateway) -> list[Finding]:
    """Checks each port once, under the name of its first link."""
    links = [link for link in gateway.links.values() if isinstance(link, EthernetLink)]
    ports = {link.attached["device"]: link for link in reversed(links) if link.attached}
    found: list[Finding] = []
    for link in reversed(ports.values()):
        about = About(link.name)
        found += [*check_binding(about, link), check_polling(about, link)]
        if link.pause_complaint:
            found.append(about.warning("pause", Cause.PAUSE, *cause_and_cure(link.pause_complaint)))
        for facts in await inspect(gateway, link):
            name = str(facts.nic.port) if link.config.bond else "its NIC"
            found += _check_pause(about, name, link.config.pause, facts)
            found += _check_losses(about, name, facts.counts)
    return found


def _is_much(count: int | None, frames: int | None) -> bool:
    return (count or 0) > max(_TOLERATED, (frames or 0) * _TOLERATED_SHARE)


def _check_pause(about: About, name: str, wanted: Pause, facts: NicFacts) -> Iterator[Finding]:
    counts = facts.counts
    if facts.pause and wanted not in {Pause.AUTO, facts.pause}:
        text = f'{name} has "pause: {facts.pause}", not "{wanted}"'
        yield about.warning("pause", Cause.PAUSE, text, "give the switch's port the same setting")
    elif facts.pause:
        yield about.ok("pause", f'{name} has "pause: {facts.pause}"')
    if _is_much(counts.pauses_received, counts.sent):
        text = f"{name} has been told to pause {counts.pauses_received} times, which can hold up all that it sends"
        yield about.warning("pause", Cause.PAUSE, text, 'look for a congested port on the switch, or set "pause: off"')
    if _is_much(counts.pauses_sent, counts.received):
        text = f"{name} has told the switch to pause {counts.pauses_sent} times, because the gateway fell behind"
        yield about.warning("pause", Cause.PAUSE, text, 'see "applianctl top" for busy workers')


def _check_losses(about: About, name: str, counts: NicCounts) -> Iterator[Finding]:
    if _is_much(counts.discarded, counts.received):
        text = f"{name} has discarded {counts.discarded} frames for lack of room, and passed on {counts.received or 0}"
        yield about.warning("discards", Cause.DISCARDS, text, 'add workers if they are busy, or set "pause: on"')
    elif counts.discarded is not None:
        yield about.ok("discards", f"{name} has discarded {counts.discarded} frames for lack of room")
    if _is_much(counts.damaged, None):
        text = f"{name} has received {counts.damaged} frames with a wrong CRC"
        yield about.warning("errors", Cause.PORT_ERRORS, text, "replace the cable if that number grows")


def check_binding(about: About, link: EthernetLink) -> Iterator[Finding]:
    if link.nic and link.nic.why_slow:
        text = (
            f"it runs through AF_PACKET, because {link.nic.why_slow}. Linux copies every frame, and one worker "
            "receives them all, so it is far slower. It cannot be in a bond"
        )
        yield about.warning("driver", Cause.NIC_DRIVER, text, link.nic.cure)


def check_polling(about: About, link: EthernetLink) -> Finding:
    if not link.why_polled:
        return about.ok("wake-ups", "its interrupts wake idle workers")
    text = f"it is polled, because {link.why_polled}. After a silence, a frame waits up to 1 ms"
    if link.has_missed_interrupts:
        return about.warning("wake-ups", Cause.NIC_DRIVER, text, REPORT_CURE)
    return about.ok("wake-ups", text)
