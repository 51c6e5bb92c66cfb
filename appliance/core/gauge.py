"""A metric as a feature hands it to the exporter."""

from collections.abc import Iterable
from typing import NamedTuple

type Samples = Iterable[tuple[object, ...]]  # Each has the labels' values, and then the number.


class Gauge(NamedTuple):
    name: str  # without the prefix "appliance_"
    meaning: str
    labels: str  # separated by spaces
    samples: Samples
