"""Defines the base class of the contenders, which are the programs that the benchmark measures."""

from tests.support.dataplane.process import BUILD

from .load import Load

DEVICES = BUILD / "dataplane/libbench_devices.so"
SAMPLES_CHECKED = 16


class Contender:
    name: str

    def __init__(self):
        self.load = Load()

    def is_right(self, case, sample):
        raise NotImplementedError

    def checked_rate(self, case, source):
        outflow = self.load.measure(source)
        # A bridge sends ARP probes of its own, which are not part of the load.
        samples = [each for each in outflow.samples if not each.is_arp][:SAMPLES_CHECKED]
        if not samples or not all(self.is_right(case, sample) for sample in samples):
            raise SystemExit(f"{case.name}: packets left {self.name} wrongly or not at all, so there is no figure")
        return case.rate(outflow)
