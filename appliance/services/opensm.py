"""OpenSM's partitions.conf."""

from collections.abc import Iterable

from appliance.addresses import FULL_MEMBER, PARTITION_MASK
from appliance.config.model import Partition, SubnetManagerConfig

_DEFAULT = PARTITION_MASK | FULL_MEMBER
_MTU_CODES = {2048: 4, 4096: 5}


def partitions_file(config: SubnetManagerConfig, pkeys: Iterable[int | None]) -> str:
    """`pkeys` are those of the port's links. Unless its members are listed, every port is in a partition."""
    partitions = {pkey: Partition(pkey, config.mtu) for pkey in (_DEFAULT, *filter(None, pkeys))}
    partitions |= {each.pkey: each for each in config.partitions}
    return "".join(map(_definition, partitions.values()))


def _definition(partition: Partition) -> str:
    key, is_default = partition.pkey & PARTITION_MASK, partition.pkey == _DEFAULT
    if partition.members is None:
        members = ["ALL=full"]
    else:
        # Every port needs the default partition, to reach the subnet manager.
        members = [*["ALL=limited"] * is_default, "SELF=full", *(f"{guid}=full" for guid in partition.members)]
    name = "Default" if is_default else f"p{key:04x}"
    return f"{name}={key:#06x}, ipoib, mtu={_MTU_CODES[partition.mtu]} : {',\n'.join(members)};\n"
