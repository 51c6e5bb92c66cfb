"""Checks the NICs of the Ethernet links for `doctor`."""

from collections.abc import Iterator

from appliance.core.findings import About, Cause, Finding
from appliance.gateway.gateway import Gateway
from appliance.links.ethernet import REPORT_CURE, EthernetLink


def check_nics(gateway: Gateway) -> Iterator[Finding]:
    for link in gateway.links.values():
        if isinstance(link, EthernetLink) and link.attached:
            about = About(link.name)
            yield from _check_binding(about, link)
            yield check_polling(about, link)


def _check_binding(about: About, link: EthernetLink) -> Iterator[Finding]:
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
