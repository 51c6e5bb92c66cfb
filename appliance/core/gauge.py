"""The form in which a feature hands a metric to the exporter."""

from collections.abc import Iterable
from typing import NamedTuple

type Samples = Iterable[tuple[object, ...]]  # Each sample has the labels' values, and then the number.


class Gauge(NamedTuple):
    name: str  # without the prefix "appliance_"
    meaning: str
    labels: str  # the labels' names, separated by spaces
    samples: Samples
