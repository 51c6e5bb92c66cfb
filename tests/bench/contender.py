"""Defines the base class of the contenders, which are the programs that the benchmark measures."""

from tests.support.dataplane.process import BUILD

from .load import Load, Outflow, Source

DEVICES = BUILD / "dataplane/libbench_devices.so"
SAMPLES_CHECKED = 16


class Contender:
    """Each case starts its own contenders, so that nothing is left over from the case before."""

    source: Source
    outflow: Outflow  # The last measurement leaves this.

    def __init__(self, name, case):
        self.name, self.case, self.load = name, case, Load(case.is_cold)

    def is_right(self, sample):
        raise NotImplementedError

    def measure(self):
        """Returns the rate in Mpps, after checking samples of what came out."""
        self.outflow = self.load.measure(self.source)
        # A bridge sends ARP probes of its own, which are not part of the load.
        samples = [each for each in self.outflow.samples if not each.is_arp][:SAMPLES_CHECKED]
        if not samples or not all(map(self.is_right, samples)):
            raise SystemExit(f"{self.case.name}: packets left {self.name} wrongly or not at all, so there is no figure")
        return self.case.rate(self.outflow)
