"""OpenSM's options and its partitions.conf."""

from collections.abc import Iterable

from appliance.core.addresses import PARTITION_MASK, format_guid
from appliance.fabric.sa.managers import GATEWAY_GROUP
from appliance.features.opensm.partitions import DEFAULT_PKEY, Membership, Roster

_MTU_CODES = {2048: 4, 4096: 5}


def options_file(insists: bool) -> str:
    """OpenSM reads it again before each sweep in which it could hand over, so a change needs no restart.

    The highest priority is not enough, since a manager with the same and a lower GUID would win. Another SM_Key would
    make that manager ignore ours and become a second master. One that ours ignores finds a master, and stands by.
    """
    return "sm_priority 15\nignore_other_sm TRUE\n" if insists else "sm_priority 0\nignore_other_sm FALSE\n"


def partitions_file(rosters: Iterable[Roster], fingerprint: int | None) -> str:
    """With a fingerprint, the manager shows other gateways that it keeps tenants apart."""
    return "".join(_definition(each, fingerprint if each.pkey == DEFAULT_PKEY else None) for each in rosters)


def _definition(roster: Roster, fingerprint: int | None) -> str:
    key = roster.pkey & PARTITION_MASK
    name = "Default" if roster.pkey == DEFAULT_PKEY else f"p{key:04x}"
    group = "" if fingerprint is None else f"mgid={GATEWAY_GROUP},Q_Key={fingerprint:#x}\n"
    # A later entry replaces an earlier one.
    members = [f"ALL={roster.everyone}"] if roster.everyone else []
    members += ["SELF=full"] if roster.everyone is not Membership.FULL else []
    for guids, membership in (roster.full, Membership.FULL), (roster.limited, Membership.LIMITED):
        # No port has the GUID 0. OpenSM would discard the whole file for it, and make every port a full member.
        members += [f"{format_guid(guid)}={membership}" for guid in sorted(guids - {0})]
    return f"{name}={key:#06x}, ipoib, mtu={_MTU_CODES[roster.mtu]} : {group}{',\n'.join(members)};\n"
