"""Asks the links whether another host answers for our virtual addresses."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from appliance.config.claims import VirtualAddress
from appliance.gateway.gateway import Gateway
from appliance.linux import probes, twin_sockets


async def find_address_conflicts(
    gateway: Gateway, addresses: Iterable[VirtualAddress]
) -> dict[VirtualAddress, str | None]:
    """Returns the MAC or GUID of the host that answers for each address, or None. A link without a twin is left out."""
    found: dict[VirtualAddress, str | None] = {}

    async def ask(each: VirtualAddress) -> None:
        own = gateway.config.addresses_on(each.link)
        link_local = link.link_local if (link := gateway.find(each.link)) else None
        fallback = link_local.ip if link_local and each.is_scoped else each.address
        source = next((own.ip for own in own if each.address in own.network), fallback)
        with suppress(OSError), probes.asker(each.link, source) as asker:
            macs = await asker.who_has(each.address)
            found[each] = gateway.name_of(macs[0]) if macs else None

    asked = list(addresses)
    await twin_sockets.wait_until_closed()
    await asyncio.gather(*map(ask, asked))
    return {each: found[each] for each in asked if each in found}
