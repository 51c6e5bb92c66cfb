"""What the sections share whose service listens on one address of the gateway."""

from collections.abc import Iterator

from appliance.config import kinds, values
from appliance.config.claims import Conflict, Listener
from appliance.config.keys import Settings
from appliance.config.links import LinkReader
from appliance.config.model import Config

OWN_ADDRESS = kinds.scalar(values.parse_own_address)


def check_address(reader: LinkReader, settings: Settings, service: str) -> None:
    """Reports an `address` that only a tenant has."""
    address = settings.values.get("address")
    vrfs = [subnet.vrf for subnet in reader.subnets.owners(address)] if address else []
    if vrfs and all(vrfs):
        message = f"{address} is in the VRF {vrfs[0]}, and {service} would show that tenant all the others"
        settings.report("address", message, "use an address of the default VRF, or of the management port")


def _all(config: Config) -> Iterator[Listener]:
    return (each for section in config.sections for each in section.listeners(config))


def shared_ports(config: Config) -> Iterator[Conflict]:
    first: dict[object, Listener] = {}
    for each in _all(config):
        other = first.setdefault((each.address, each.protocol, each.port), each)
        if other.section != each.section:
            yield Conflict(each.item, "address", f"{other.section} already listens on {each}", 'use another "port:"')


def openings(config: Config) -> Iterator[str]:
    """Yields the nftables rules that open each listener's port, but only on the link that has its address."""
    for each in _all(config):
        match = f"{'ip' if each.address.version == 4 else 'ip6'} daddr {each.address} {each.protocol} dport {each.port}"
        for twin in (twin for twin in config.twinned if twin.vrf is None):
            if each.address in (*(own.ip for own in twin.addresses), *config.virtual_on(twin.name)):
                yield f'iifname "{twin.name}" {match} accept'
