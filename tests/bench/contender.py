"""What all that is measured has in common."""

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
        samples = [each for each in outflow.samples if not each.is_arp][:SAMPLES_CHECKED]  # A bridge sends probes.
        if not samples or not all(self.is_right(case, sample) for sample in samples):
            raise SystemExit(f"{case.name}: packets left {self.name} wrongly or not at all, so there is no figure")
        return case.rate(outflow)
