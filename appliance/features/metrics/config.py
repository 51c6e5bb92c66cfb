"""Declares and checks the config section `metrics`."""

from collections.abc import Iterator
from dataclasses import dataclass

from appliance.config import kinds, values
from appliance.config.keys import key
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import MappingNode, Node
from appliance.core.addresses import IPAddress


@dataclass(frozen=True, slots=True)
class MetricsConfig:
    address: IPAddress = key(
        kinds.scalar(values.parse_own_address),
        "The one address of the gateway on which Prometheus may ask.",
        required=True,
    )
    port: int = key(kinds.number("TCP port", 1024, 65535), "The TCP port for the gateway's own metrics.", default=9470)
    node_port: int | None = key(
        kinds.number_or_off("TCP port", 1024, 65535), "The TCP port for node_exporter, or off.", default=9100
    )

    @property
    def ports(self) -> list[int]:
        return [self.port, self.node_port] if self.node_port else [self.port]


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
    vrfs = [subnet.vrf for subnet in reader.subnets.owners(metrics.address)]
    if vrfs and all(vrfs):
        message = f"{metrics.address} is in the VRF {vrfs[0]}, and the metrics would show that tenant all the others"
        settings.report("address", message, "use an address of the default VRF, or of the management port")
    return metrics


class _Metrics(Section[MetricsConfig | None]):
    def openings(self, config: Config) -> Iterator[str]:
        """Opens the metrics ports, but only on the link that has the metrics address."""
        if (metrics := self.of(config)) is None:
            return
        family, ports = "ip" if metrics.address.version == 4 else "ip6", ", ".join(map(str, metrics.ports))
        for twin in (twin for twin in config.twinned if twin.vrf is None):
            if metrics.address in (*(own.ip for own in twin.addresses), *config.virtual_on(twin.name)):
                yield f'iifname "{twin.name}" {family} daddr {metrics.address} tcp dport {{ {ports} }} accept'


METRICS = _Metrics(
    "metrics",
    kinds.mapping(MetricsConfig, _read),
    "Where Prometheus finds the gateway. Without it, nothing listens.",
    default=None,
)
SECTIONS = (METRICS,)
