"""Checks the NICs of the Ethernet links for `doctor`."""

from collections.abc import Iterator

from appliance.core.findings import About, Cause, Finding
from appliance.gateway.gateway import Gateway
from appliance.links.ethernet import REPORT_CURE, EthernetLink


def check_nics(gateway: Gateway) -> Iterator[Finding]:
    for link in gateway.links.values():
        if isinstance(link, EthernetLink) and link.attached:
            yield check_polling(About(link.name), link)


def check_polling(about: About, link: EthernetLink) -> Finding:
    if not link.why_polled:
        return about.ok("wake-ups", "its interrupts wake idle workers")
    text = f"it is polled, because {link.why_polled}. After a silence, a frame waits up to 1 ms"
    if link.has_missed_interrupts:
        return about.warning("wake-ups", Cause.NIC_DRIVER, text, REPORT_CURE)
    return about.ok("wake-ups", text)
