"""Starts and stops the two services that Prometheus scrapes, which are our exporter and node_exporter.

They run as separate processes, without privileges.
"""

import asyncio
import errno
import socket
from pathlib import Path

from appliance.config.model import Config
from appliance.features.metrics.config import METRICS, MetricsConfig
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.linux import units

_UNITS = "appliance-metrics", "appliance-node-exporter"


def _keep_units(run_directory: Path, metrics: MetricsConfig | None) -> None:
    """Starts, restarts or stops each service whose address or port has changed. This call blocks."""
    for unit, port in zip(_UNITS, (metrics.port, metrics.node_port) if metrics else (None, None), strict=True):
        units.keep(run_directory / f"{unit}.env", f"LISTEN={_endpoint(metrics, port)}\n" if metrics and port else None)


def _check(config: Config) -> Status:
    """Reports each metrics port on which nothing listens.

    If we can bind a port, it has no listener. With SO_REUSEADDR, this test does not keep a service from binding it.
    """
    found, metrics = [], METRICS.of(config)
    for unit, port in zip(_UNITS, metrics.ports if metrics else (), strict=False):
        assert metrics
        with socket.socket(socket.AF_INET if metrics.address.version == 4 else socket.AF_INET6) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((str(metrics.address), port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    is_masters = any(
                        each.address == metrics.address for g in config.virtual_groups for each in g.addresses
                    )
                    return Status(warnings=[] if is_masters else [f"metrics: no interface has {metrics.address}"])
            else:
                found.append(f'metrics: nothing listens on {_endpoint(metrics, port)}; see "systemctl status {unit}"')
    return Status(problems=found)


def _endpoint(metrics: MetricsConfig, port: int) -> str:
    return f"{metrics.address}:{port}" if metrics.address.version == 4 else f"[{metrics.address}]:{port}"


class Exporters(Feature):
    async def follow(self, wanted: Wanted) -> None:
        await asyncio.to_thread(_keep_units, self.runtime.run_directory, METRICS.of(wanted.config))

    async def status(self) -> Status:
        return _check(self.running.config)


FEATURE = Exporters
