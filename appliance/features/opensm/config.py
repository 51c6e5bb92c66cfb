"""Declares and checks the config section `subnet_manager`."""

from dataclasses import dataclass, replace

from appliance.config import kinds, values
from appliance.config.keys import Kind, key, keys_of, schema_of
from appliance.config.links import LinkReader
from appliance.config.model import InfinibandConfig, Section
from appliance.config.scalars import Guid
from appliance.config.syntax.nodes import Node, ScalarNode
from appliance.core.addresses import PARTITION_MASK
from appliance.core.errors import Refused

_EXAMPLE = "- {pkey: 0x8001, mtu: 4096, members: [0x0002c90300a1b2c3]}"


def parse_fabric_mtu(text: str) -> int:
    for mtu in (2048, 4096):
        if text.lower() in {str(mtu), str(mtu - 4), f"{mtu // 1024}k"}:
            return mtu
    raise Refused(f'"{text}" is not a fabric\'s MTU', "use 2048, or 4096 if every switch and adapter has it")


_FABRIC_MTU = kinds.scalar(parse_fabric_mtu, kinds.TEXT_OR_NUMBER | {"examples": [2048, 4096]})


@dataclass(frozen=True, slots=True)
class Partition:
    pkey: int = key(kinds.scalar(values.parse_pkey, kinds.HARDWARE), "Its key, in hex.", required=True)
    mtu: int = key(_FABRIC_MTU, "The partition's MTU, if it differs from the fabric's.")
    members: tuple[Guid, ...] | None = key(
        kinds.one_or_more(kinds.scalar(values.parse_guid, kinds.HARDWARE), "[0x0002c90300a1b2c3]"),
        "The port GUIDs in it, besides the gateway's.",
        default=None,
        shown="every port",
    )


@dataclass(frozen=True, slots=True)
class SubnetManagerConfig:
    mtu: int = key(_FABRIC_MTU, "The MTU of the IPoIB groups: 2048 or 4096.", default=2048)
    partitions: tuple[Partition, ...] = key(
        kinds.list_of(Partition),
        "Partitions besides the default one and those of the links, or those whose members are to be limited.",
        default=(),
    )


def _parse_switch(text: str) -> bool:
    return values.parse_switch(text, "write one of the two, or settings like {mtu: 4096}")


def _read(reader: LinkReader, node: Node, name: str) -> SubnetManagerConfig | None:
    if isinstance(node, ScalarNode) and not reader.document.value(node, _parse_switch):
        return None
    if not any(isinstance(link, InfinibandConfig) for link in reader.links.values()):
        reader.document.report(node, "there is no InfiniBand link to manage", 'add one under "infiniband:"')
    if isinstance(node, ScalarNode):
        return SubnetManagerConfig()

    settings = reader.read(SubnetManagerConfig, node, name, "{mtu: 4096}")
    manager = SubnetManagerConfig(**settings.values)
    partitions: dict[int, Partition] = {}
    for item in reader.document.items(settings.nodes.get("partitions"), "partitions", _EXAMPLE):
        each = reader.read(Partition, item, "a partition", _EXAMPLE)
        pkey = each.values.get("pkey", 0)
        if pkey in partitions:
            each.report("pkey", f"partition {pkey & PARTITION_MASK:#06x} is already listed", "keep one of the two")
        elif pkey:
            partitions[pkey] = Partition(**{"mtu": manager.mtu} | each.values)
        elif each.is_valid:
            reader.document.report(item, "this partition has no key", f"write it like {_EXAMPLE}")
    return replace(manager, partitions=tuple(partitions.values()))


SUBNET_MANAGER = Section[SubnetManagerConfig | None](
    "subnet_manager",
    Kind(schema_of(keys_of(SubnetManagerConfig)) | {"type": ["object", "null", "boolean", "string"]}, _read),
    "With on, or with these settings, the gateway runs OpenSM while the fabric has no other subnet manager.",
    default=None,
)
SECTIONS = (SUBNET_MANAGER,)
