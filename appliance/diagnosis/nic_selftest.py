"""Checks an Ethernet port for `applianctl selftest`."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from appliance.core.addresses import IPAddress
from appliance.core.errors import counted, listed
from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.core.varlink import Json
from appliance.diagnosis.nics import ask_port, check_binding, check_polling
from appliance.gateway.gateway import Gateway
from appliance.hardware.nic_counters import pick_counts
from appliance.hardware.nic_identity import describe_card, read_kernel_firmware
from appliance.hardware.nic_survey import Nic
from appliance.links.ethernet import EthernetLink
from appliance.linux import probes
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

_NEIGHBOURS_ASKED = 3
# RSS spreads TCP by its ports, so the answers to attempts to connect from different ports reach different queues. With
# this many, a queue is left out about once in 3000 times.
_KNOCKS_PER_QUEUE = 8
_KNOCK_INTERVAL = 0.02  # This is long enough for the workers to fall asleep again.
_DISCARD_PORT = 9


def _about(nic: Nic) -> About:
    return About(f"{nic.port} ({nic.driver or 'no driver'})")


def _links_on(gateway: Gateway | None, nic: Nic) -> list[EthernetLink]:
    links = gateway.links.values() if gateway else ()
    return [each for each in links if isinstance(each, EthernetLink) and any(map(nic.is_named_by, each.config.ports))]


def check_nic(gateway: Gateway | None, workers: int, nic: Nic) -> Iterator[Finding]:
    """Checks a NIC if the config uses it. Opening any other would take it from Linux, and might cut off the login."""
    about, link = _about(nic), next(iter(_links_on(gateway, nic)), None)
    if link is None:
        yield about.skipped("DPDK", "it is in no link of the config")
    elif (port := link.attached) is None:
        yield about.problem("DPDK", Cause.ADAPTER, *cause_and_cure(link.reason or "it is not open"))
    else:
        queues = port["receive_queues"]
        yield about.ok("DPDK", f"{port['driver']} has started it as {link.name}, for MTUs up to {port['max_mtu']}")
        yield from check_binding(about, link)
        if queues < workers:
            yield about.warning("RSS", Cause.ADAPTER, f"{counted(queues, 'receive queue')} for {workers} workers")
        else:
            yield about.ok("RSS", f"{counted(queues, 'receive queue')}, one for each worker")
        if link.reason:
            yield about.problem("link", Cause.LINK_DOWN, *cause_and_cure(link.reason))
        else:
            yield about.ok("link", f"up, {speed / 1000:g} Gb/s" if (speed := port.get("speed_mbps")) else "up")


async def try_nic(runtime: Runtime, gateway: Gateway | None, nic: Nic) -> list[Finding]:
    """Describes any NIC for a bug report. If a link uses it, this also sends frames through it."""
    about = _about(nic)
    found = [about.ok("card", await asyncio.to_thread(describe_card, runtime.sysfs, nic))]
    links = [link for link in _links_on(gateway, nic) if link.attached and nic in link.nics]
    firmware = None
    with suppress(Disconnected):  # The dataplane's absence is reported for the machine.
        if gateway and links and (port := await ask_port(gateway, links[0])):
            found.append(about.ok("driver", f"{port['dpdk']}, with the binding {nic.binding}"))
            firmware = port["devices"][links[0].nics.index(nic)].get("firmware")
            found += await _try_frames(gateway, links, nic)
    if firmware is None and (interface := await asyncio.to_thread(runtime.nics.interface_of, nic)):
        firmware = await asyncio.to_thread(read_kernel_firmware, interface[0])
    found.insert(1, about.ok("firmware", firmware) if firmware else about.skipped("firmware", "its driver names none"))
    return found


async def _try_frames(gateway: Gateway, links: list[EthernetLink], nic: Nic) -> list[Finding]:
    about, link = _about(nic), links[0]
    known = ((each.twinned.name, *pair) for each in links if not each.reason for pair in _neighbours(gateway, each))
    asked = list(islice(known, _NEIGHBOURS_ASKED))
    answers = await asyncio.gather(*(_answers(*each) for each in asked))
    if not asked:
        found = [about.skipped("frames", "no neighbour is known on it; ping one from the gateway, and try again")]
    elif any(answers):
        found = [about.ok("frames", "a neighbour has answered through it")]
        await _knock(gateway, link, *asked[answers.index(True)])
    else:
        text = f"no answer came from {counted(len(asked), 'neighbour')} that it has had"
        found = [about.warning("frames", Cause.HOST_DOWN, text, "check the switch port and its VLANs")]
    if port := await ask_port(gateway, link):
        if link.config.bond:  # The bond chooses the port for each frame, so only the counters tell them apart.
            counts = pick_counts(port["devices"][link.nics.index(nic)]["counters"])
            text = f"it has received {counts.received or 0} frames, and sent {counts.sent or 0}"
            found.append(about.ok("bond", text))
        found.append(_check_wakeups(about, link, port["queues"]))
    return found


def _neighbours(gateway: Gateway, link: EthernetLink) -> Iterator[tuple[IPAddress, IPAddress]]:
    """Yields each Ethernet neighbour of the link's twin, after our own address in its subnet."""
    twin = link.twinned.name
    usable = gateway.mirror.usable_addresses(twin)
    for (name, address), neighbour in gateway.mirror.neighbours.items():
        if name == twin and neighbour.mac and neighbour.mac not in gateway.peers.by_mac:
            yield from islice(((own.ip, address) for own in usable if address in own.network), 1)


async def _answers(twin: str, own: IPAddress, neighbour: IPAddress) -> bool:
    with suppress(OSError), probes.asker(twin, own) as asker:  # The twin may have gone meanwhile.
        return bool(await asker.who_has(neighbour))
    return False


async def _knock(gateway: Gateway, link: EthernetLink, twin: str, own: IPAddress, neighbour: IPAddress) -> None:
    """Draws frames from the neighbour, until every queue that sleeps on interrupts has been woken by one."""
    for _ in range(_KNOCKS_PER_QUEUE * (link.attached or {}).get("receive_queues", 0)):
        port = await ask_port(gateway, link)
        if port is None or not _never_woken(port["queues"]):
            return
        with suppress(OSError), socket.socket(socket.AF_INET if own.version == 4 else socket.AF_INET6) as knocker:
            knocker.setblocking(False)
            knocker.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, twin.encode())
            knocker.bind((str(own), 0))
            knocker.connect_ex((str(neighbour), _DISCARD_PORT))
        await asyncio.sleep(_KNOCK_INTERVAL)


def _never_woken(queues: list[Json]) -> list[int]:
    return [number for number, queue in enumerate(queues) if not (queue["polled"] or queue["wakeups"])]


def _check_wakeups(about: About, link: EthernetLink, queues: list[Json]) -> Finding:
    if link.why_polled:
        return check_polling(about, link)
    if not (silent := _never_woken(queues)):
        times = listed(each["wakeups"] for each in queues)
        return about.ok("wake-ups", f"each queue has woken its worker ({times} times)")
    # A worker that is always busy never sleeps, so this alone is no fault. The dataplane notices a real one itself.
    text = listed([f"queue {number} ({counted(queues[number]['frames'], 'frame')})" for number in silent])
    return about.skipped("wake-ups", f"no interrupt has been needed yet on {text}")
