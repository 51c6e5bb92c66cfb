"""A snapshot of the state of an InfiniBand port."""

from dataclasses import dataclass
from enum import IntEnum

from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK, Gid, guid_of
from appliance.fabric.mad import RATE_GBPS, Path, Remote

_SA_WELL_KNOWN_GUID = 0x0200_0000_0000_0002
# The codes up to this one stand for the rates of SDR, DDR and QDR.
LAST_LEGACY_RATE = 10


class PortState(IntEnum):
    NOP = 0
    DOWN = 1
    INIT = 2
    ARMED = 3
    ACTIVE = 4
    ACTIVE_DEFER = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Port:
    device: str
    number: int
    node_guid: int
    gid: Gid
    state: PortState
    lid: int
    lmc: int
    sm_lid: int
    sm_sl: int
    mtu: int
    rate_gbps: float
    ack_delay: int
    needs_grh: bool
    pci_address: str | None = None
    driver: str | None = None
    # Under SR-IOV, mlx4 passes on joins and leaves, but drops every question about a multicast group.
    drops_group_queries: bool = False
    pkeys: tuple[int, ...] = ()  # This is empty until `discovery.with_pkeys` has read the table.

    @property
    def guid(self) -> int:
        return guid_of(self.gid)

    @property
    def name(self) -> str:
        return f"{self.device}/{self.number}"

    def pkey_index(self, pkey: int) -> int | None:
        """Returns the index of the partition in the port's P_Key table. It prefers a full member's entry."""
        for key in (pkey | FULL_MEMBER, pkey & PARTITION_MASK):
            if key in self.pkeys:
                return self.pkeys.index(key)
        return None

    @property
    def best_pkey_index(self) -> int:
        """The index of the first partition in which the port is a full member, or else 0."""
        return next((index for index, key in enumerate(self.pkeys) if key > FULL_MEMBER), 0)

    def is_same_port(self, lid: int, other: int) -> bool:
        """Returns whether two LIDs belong to one port. Every port of a subnet has the same number, 2 ** LMC."""
        return lid >> self.lmc == other >> self.lmc

    def lids_with(self, lid: int) -> range:
        """Returns all the LIDs of the port that has this LID."""
        first = lid >> self.lmc << self.lmc
        return range(first, first + (1 << self.lmc))

    def static_rate(self, rate: int) -> int:
        """Returns the code of the rate to pace a path at, or 0 for full speed. Only a narrower path is paced."""
        gbps = RATE_GBPS.get(rate, 0)
        if not 0 < gbps < self.rate_gbps:
            return 0
        if self.driver == "mlx4_core":
            # mlx4 hands the code to the card unchecked, and the card knows only the legacy ones.
            known = (code for code, each in RATE_GBPS.items() if code <= LAST_LEGACY_RATE and each <= gbps)
            return max(known, key=RATE_GBPS.__getitem__)
        return rate

    def path(self, *, slid: int, dlid: int, dgid: Gid, sl: int, rate: int, grh: tuple[int, int, int]) -> Path:
        """Returns the path to another port. `grh` holds the traffic class, the flow label and the hop limit."""
        path_bits, rate = slid & ((1 << self.lmc) - 1), self.static_rate(rate)
        if grh[2] > 0 or self.needs_grh:
            return Path(dlid, sl, rate, path_bits, dgid, *grh)
        return Path(dlid, sl, rate, path_bits)

    @property
    def subnet_manager(self) -> Remote:
        gid = Gid(int(self.gid) >> 64 << 64 | _SA_WELL_KNOWN_GUID)
        path = self.path(slid=self.lid, dlid=self.sm_lid, dgid=gid, sl=self.sm_sl, rate=0, grh=(0, 0, 0))
        return Remote(self.guid, self.pkey_index(PARTITION_MASK) or 0, path)
