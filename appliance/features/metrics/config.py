"""Declares and checks the config section `metrics`."""

from collections.abc import Iterator
from dataclasses import dataclass

from appliance.config import kinds, listening
from appliance.config.claims import Listener
from appliance.config.keys import key
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import MappingNode, Node
from appliance.core.addresses import IPAddress

UNITS = "appliance-metrics", "appliance-node-exporter"


@dataclass(frozen=True, slots=True)
class MetricsConfig:
    address: IPAddress = key(
        listening.OWN_ADDRESS,
        "The one address of the gateway on which Prometheus may ask.",
        required=True,
    )
    port: int = key(kinds.number("TCP port", 1024, 65535), "The TCP port for the gateway's own metrics.", default=9470)
    node_port: int | None = key(
        kinds.number_or_off("TCP port", 1024, 65535), "The TCP port for node_exporter, or off.", default=9100
    )


def _read(reader: LinkReader, node: Node) -> MetricsConfig | None:
    settings = reader.read(MetricsConfig, node, "metrics", "{address: 192.0.2.1}")
    if isinstance(node, MappingNode) and settings.lacks("address"):
        reader.document.report(node, "the metrics have no address", 'add "address:" with one of the gateway\'s own')
    if "address" not in settings.values:
        return None
    metrics = MetricsConfig(**settings.values)
    if metrics.port == metrics.node_port and settings.is_valid:
        name = "node_port" if "node_port" in settings.nodes else "port"
        settings.report(
            name, f"the gateway's metrics and node_exporter cannot share port {metrics.port}", "use another"
        )
    listening.check_address(reader, settings, "the metrics")
    return settings.gave(metrics)


class _Metrics(Section[MetricsConfig | None]):
    def listeners(self, config: Config) -> Iterator[Listener]:
        if metrics := self.of(config):
            ports = zip(UNITS, (metrics.port, metrics.node_port), strict=True)
            yield from (Listener(metrics, self.name, unit, metrics.address, port) for unit, port in ports if port)


METRICS = _Metrics(
    "metrics",
    kinds.mapping(MetricsConfig, _read),
    "Where Prometheus finds the gateway. Without it, nothing listens.",
    default=None,
)
SECTIONS = (METRICS,)
