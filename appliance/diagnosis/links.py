"""Checks a link, from its cable up to its multicast groups. It leaves out the checks that a lower fault would spoil."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK, format_guid
from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.fabric.port import Port, PortState

_START_SM = 'start a subnet manager on one node of the fabric: "systemctl start opensm"'
_COMPLAINTS = {
    "another host has": ("address", Cause.DUPLICATE_ADDRESS),
    " nothing": ("traffic", Cause.LINK_SILENT),
    "no longer do": ("traffic", Cause.LINK_SILENT),
    "cannot join group": ("group", Cause.JOIN_REFUSED),
    "another gateway": ("bridge", Cause.BRIDGE_BLOCKED),
    "is blocked": ("bridge", Cause.BRIDGE_BLOCKED),
    "for a loop": ("bridge", Cause.BRIDGE_BLOCKED),
}
# Complaints that start with these words go away by themselves within seconds.
_PASSING = ("joining ", "checking that")
_COSTS_OF_LACKS = {
    "thread_domains": "no thread domain for each worker, so workers may have to take turns to start their sends",
    "inline_sends": "no inline sends, so it must fetch even a lone small packet over PCIe",
    "lean_queues": "no queue pairs that are limited to SENDs, so connections may take more memory",
}


@dataclass(frozen=True, slots=True)
class FabricFacts:
    port: Port
    pkey: int
    sm_answers: bool
    refusal: str | None = None  # why the SA refused the last join
    datagram_mtu: int | None = None
    understated_gbps: float | None = None  # the rate that the subnet manager gives the port, if too low
    lacks: tuple[str, ...] = ()  # the optional features that the adapter does not offer

    @property
    def is_limited(self) -> bool:
        return self.pkey | FULL_MEMBER not in self.port.pkeys

    @property
    def partition(self) -> str:
        return f"{self.pkey & PARTITION_MASK:#06x}"

    @property
    def membership_cure(self) -> str:
        return (
            f'add "{format_guid(self.port.guid)}=full" to partition {self.partition} in the subnet manager\'s '
            "partitions.conf, and send it SIGHUP"
        )


@dataclass(frozen=True, slots=True)
class LinkFacts:
    name: str
    mtu: int
    reason: str | None = None  # why it is down
    complaints: tuple[str, ...] = ()  # the link's problems, as `status` shows them
    gbps: float | None = None
    vlan: int | None = None
    bridge: str | None = None
    is_strict: bool = False
    fabric: FabricFacts | None = None  # set once the link's InfiniBand port is open
    silence: str | None = None  # why it counts as dead although it is up


def check_link(link: LinkFacts) -> Iterator[Finding]:
    about = About(link.name)
    if link.silence and not link.reason:  # The subnet manager is not to blame if its answers cannot arrive.
        yield _carrier(about, link)
        yield about.problem("traffic", Cause.LINK_SILENT, *cause_and_cure(link.silence))
        return
    if link.fabric and link.fabric.port.state > PortState.DOWN:
        is_explained = False
        yield _carrier(about, link)
        yield from check_lacks(about, link.fabric.lacks)
        for finding in _check_fabric(about, link, link.fabric):
            is_explained |= finding.level == "problem"
            yield finding
        if link.reason and not is_explained:
            yield about.problem("group", Cause.LINK_DOWN, *cause_and_cure(link.reason))
    elif link.reason:
        yield about.problem("link", Cause.LINK_DOWN, *cause_and_cure(link.reason))
    else:
        yield _carrier(about, link)
    if link.reason or (link.fabric and not link.fabric.sm_answers):
        return
    for complaint in link.complaints:
        step, cause = next((each for words, each in _COMPLAINTS.items() if words in complaint), ("link", Cause.GATEWAY))
        if not complaint.startswith(_PASSING):
            yield about.problem(step, cause, *cause_and_cure(complaint))


def check_lacks(about: About, lacks: Iterable[str]) -> Iterator[Finding]:
    """Says what each optional feature that an adapter lacks costs. None is a warning, since nothing cures it."""
    return (about.ok("adapter", f"it has {_COSTS_OF_LACKS[each]}") for each in lacks)


def _carrier(about: About, link: LinkFacts) -> Finding:
    facts = (
        f"port {link.fabric.port.name} is up" if link.fabric else "up",
        link.gbps and f"{link.gbps:g} Gb/s",
        link.vlan and f"VLAN {link.vlan}",
        f"MTU {link.mtu}",
        link.bridge and f"in {link.bridge}",
        link.is_strict and "strict reverse path",
    )
    return about.ok("link", ", ".join(str(each) for each in facts if each))


def _check_fabric(about: About, link: LinkFacts, fabric: FabricFacts) -> Iterator[Finding]:
    port = fabric.port
    if port.state < PortState.ACTIVE:
        yield about.problem("SM", Cause.NO_SM, f"no subnet manager has activated port {port.name}", _START_SM)
        return
    if fabric.sm_answers:
        yield about.ok("SM", f"LID {port.sm_lid} answers")
    else:
        outcome = "" if link.reason else ", so only hosts that are already known can be reached"
        text = f"the subnet manager at LID {port.sm_lid} does not answer{outcome}"
        yield about.problem("SM", Cause.NO_SM, text, _START_SM)

    if stated := fabric.understated_gbps:
        text = (
            f"the subnet manager says that {port.name} runs at {stated:g} Gb/s, and not {port.rate_gbps:g}. "
            "The gateway ignores its rates, but hosts may slow down to them"
        )
        yield about.warning("SM", Cause.LINK_RATE, text, "run a subnet manager that knows this generation of link")

    if not fabric.pkey & PARTITION_MASK or port.pkey_index(fabric.pkey) is None:
        others = ", ".join(dict.fromkeys(f"{key & PARTITION_MASK:#06x}" for key in port.pkeys if key & PARTITION_MASK))
        text = f"port {port.name} is not in partition {fabric.partition}, only in {others or 'none'}"
        cure = f'{fabric.membership_cure}; or correct "pkey:" of {link.name}'
        yield about.problem("partition", Cause.MISSING_PARTITION, text, cure)
        return
    if fabric.is_limited:
        text = f"the gateway is a limited member of {fabric.partition}, and reaches only full ones"
        yield about.warning("partition", Cause.LIMITED_MEMBER, text, fabric.membership_cure)
    else:
        yield about.ok("partition", f"full member of {fabric.partition}")

    if fabric.refusal:
        yield about.problem("group", Cause.JOIN_REFUSED, *cause_and_cure(fabric.refusal))
    elif not link.reason:
        yield about.ok("group", f"joined; datagrams carry {fabric.datagram_mtu} bytes")
