"""What the SA machines ask of their shell, or tell it."""

from dataclasses import dataclass

from appliance.core.addresses import Gid
from appliance.fabric.sa.records import MemberRecord


@dataclass(frozen=True, slots=True)
class SendToSa:
    mad: bytes


@dataclass(frozen=True, slots=True)
class LinkJoined:
    """The broadcast group has been joined, or its parameters have changed."""

    broadcast: MemberRecord


@dataclass(frozen=True, slots=True)
class LinkLost:
    """The broadcast group is closed to us, and with it all other groups and paths are void."""


@dataclass(frozen=True, slots=True)
class GroupJoined:
    record: MemberRecord
    receive: bool


@dataclass(frozen=True, slots=True)
class GroupGone:
    mgid: Gid


@dataclass(frozen=True, slots=True)
class PathFound:
    """A first path to the port, or a different one."""

    gid: Gid


@dataclass(frozen=True, slots=True)
class PathFailed:
    gid: Gid


@dataclass(frozen=True, slots=True)
class PromptHosts:
    """The hosts at these ports should now be made to use their paths to us."""

    gids: tuple[Gid, ...]


type SaEvent = SendToSa | LinkJoined | LinkLost | GroupJoined | GroupGone | PathFound | PathFailed | PromptHosts
