"""Reads a group's virtual addresses, and finds the link of each."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from appliance.config import values
from appliance.config.claims import VirtualAddress, VirtualGroup
from appliance.config.keys import Settings
from appliance.config.links import LinkReader
from appliance.config.subnets import Subnets
from appliance.core.errors import Refused, suggestion

MAX_VIRTUAL_ADDRESSES = 8  # the most that one group can have on one link

_EXAMPLE = "[192.0.2.1, 198.51.100.1]"


class AddressReader:
    def __init__(self, reader: LinkReader) -> None:
        self._reader = reader
        self._subnets: defaultdict[str | None, Subnets] = defaultdict(Subnets)  # by VRF
        for subnet in reader.subnets:
            self._subnets[subnet.vrf].add(subnet)

    def read(self, settings: Settings, earlier: Sequence[VirtualGroup]) -> tuple[VirtualAddress, ...]:
        found: dict[VirtualAddress, None] = {}
        on_link: Counter[str] = Counter()

        def add(text: str) -> VirtualAddress | None:
            if not (new := self._place(text)):
                return None
            if new in found or any(new.address in group.on(new.link) for group in earlier):
                raise Refused(f"{new} is named twice", "keep one of the two")
            if new.link in self._reader.bridges and any(new.link in group.links for group in earlier):
                message = f"{new.link} is a bridge, which can have only one master"
                raise Refused(message, "put its addresses in one group")
            if on_link[new.link] == MAX_VIRTUAL_ADDRESSES:
                message = f"a group can have only {MAX_VIRTUAL_ADDRESSES} addresses on {new.link}"
                raise Refused(message, "add another group")
            found[new] = None
            on_link[new.link] += 1
            return new

        document = self._reader.document
        items = document.one_or_more(settings.nodes.get("addresses"), "addresses", _EXAMPLE)
        placed = [document.value(item, add) for item in items]
        if placed and all(each and not each.is_plain for each in placed):
            message = "none of these addresses is in a subnet of the default VRF, where the master is elected"
            settings.report("addresses", message, "add one there, such as on the uplink")
        return tuple(found)

    def _place(self, text: str) -> VirtualAddress | None:
        """A prefix length is allowed but ignored, because the link's subnet decides it."""
        written, has_vrf, name = text.partition("%")
        address = values.parse_link_ip(written).ip if "/" in written else values.parse_address(written)
        if (
            address.version == 6
            and address.is_link_local
            and (name in self._reader.links or name in self._reader.bridges)
        ):
            if not (link := self._reader.twinned(name)).addresses:
                raise Refused(
                    f"{name} has no fixed address of its own", "give it one, or name the bridge that it is in"
                )
            return VirtualAddress(address, name, link.vrf, is_scoped=True)
        vrf, known = name if has_vrf else None, self._reader.vrfs
        if not (subnets := self._subnets[vrf].holding(address)):
            if not self._reader.are_subnets_complete:
                return None
            if vrf is not None and vrf not in known:
                hint = suggestion(vrf, known) if known else f"write only {written}"
                raise Refused(f'there is no VRF called "{vrf}"', hint)
            hint = "give the link a fixed address of its own in that subnet, a different one on each gateway"
            if address.version == 6 and address.is_link_local:
                hint = f"name its link, as in {address}%eth0"
            elif not vrf and (elsewhere := self._reader.subnets.holding(address)):
                hint = f"name its VRF, as in {address}%{elsewhere[0].vrf}"
            raise Refused(f"{address} is not in a subnet of the {f'VRF {vrf}' if vrf else 'default VRF'}", hint)
        found = VirtualAddress(address, subnets[0].link, vrf)
        if self._subnets[vrf].owners(address):
            raise Refused(f"{found} is this gateway's own address", f"give {found.link} another, and share this one")
        values.parse_link_ip(f"{address}/{subnets[0].own.network.prefixlen}")
        return found
