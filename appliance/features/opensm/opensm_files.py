"""Writes OpenSM's options file and its partitions.conf."""

from collections.abc import Iterable

from appliance.core.addresses import DEFAULT_PKEY, PARTITION_MASK, format_guid
from appliance.fabric.sa.managers import GATEWAY_GROUP
from appliance.features.opensm.partitions import Membership, PartitionMembers

_MTU_CODES = {2048: 4, 4096: 5}


def options_file(insists: bool) -> str:
    """Returns OpenSM's options. If it `insists`, it has the highest priority and ignores all other managers.

    OpenSM reads the file again before each sweep in which it could hand over, so a change needs no restart.

    The highest priority alone is not enough, because a manager with the same priority and a lower GUID would win. A
    different SM_Key would make that manager ignore ours and become a second master. But a manager that ours ignores
    still sees ours as master, and stands by.
    """
    return "sm_priority 15\nignore_other_sm TRUE\n" if insists else "sm_priority 0\nignore_other_sm FALSE\n"


def partitions_file(partition_members: Iterable[PartitionMembers], fingerprint: int | None) -> str:
    """Returns the text of partitions.conf.

    If `fingerprint` is given, OpenSM publishes it as the Q_Key of a multicast group. That shows other gateways that
    this manager keeps tenants apart.
    """
    return "".join(_definition(each, fingerprint if each.pkey == DEFAULT_PKEY else None) for each in partition_members)


def _definition(partition: PartitionMembers, fingerprint: int | None) -> str:
    key = partition.pkey & PARTITION_MASK
    name = "Default" if partition.pkey == DEFAULT_PKEY else f"p{key:04x}"
    group = "" if fingerprint is None else f"mgid={GATEWAY_GROUP},Q_Key={fingerprint:#x}\n"
    # In OpenSM's list of members, a later entry overrides an earlier one.
    members = [f"ALL={partition.everyone}"] if partition.everyone else []
    members += ["SELF=full"] if partition.everyone is not Membership.FULL else []
    for guids, membership in (partition.full, Membership.FULL), (partition.limited, Membership.LIMITED):
        # No port has the GUID 0. If it were listed, OpenSM would discard the whole file and make every port a full
        # member.
        members += [f"{format_guid(guid)}={membership}" for guid in sorted(guids - {0})]
    return f"{name}={key:#06x}, ipoib, mtu={_MTU_CODES[partition.mtu]} : {group}{',\n'.join(members)};\n"
