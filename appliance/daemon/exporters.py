"""Starts and stops the two services that Prometheus asks. They run apart from us, and without privileges."""

import errno
import socket
from pathlib import Path

from appliance.config import store
from appliance.config.model import MetricsConfig
from appliance.daemon.logs import log
from appliance.errors import Refused
from appliance.programs import run

# Each unit runs if its file exists.
_UNITS = "appliance-metrics", "appliance-node-exporter"


def configure(run_directory: Path, metrics: MetricsConfig | None) -> None:
    """Blocks. Touches only a service whose address differs."""
    for unit, port in zip(_UNITS, (metrics.port, metrics.node_port) if metrics else (None, None), strict=True):
        file = run_directory / f"{unit}.env"
        wanted = f"LISTEN={_endpoint(metrics, port)}\n" if metrics and port else None
        try:
            if wanted == (store.read_text(file) if file.exists() else None):
                continue
            if wanted:
                store.StagedFile(file, wanted).commit()
            else:
                store.remove(file)
            run("systemctl", "--no-block", "restart" if wanted else "stop", f"{unit}.service")
        except (Refused, OSError) as error:
            log.warning("cannot set up a service", unit=unit, reason=error)


def warnings(metrics: MetricsConfig | None) -> list[str]:
    """A port that we can bind has no listener. With SO_REUSEADDR, trying stands in nobody's way."""
    found = []
    for unit, port in zip(_UNITS, metrics.ports if metrics else (), strict=False):
        assert metrics
        with socket.socket(socket.AF_INET if metrics.address.version == 4 else socket.AF_INET6) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((str(metrics.address), port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    return [f"metrics: no interface has {metrics.address}"]
            else:
                found.append(f'metrics: nothing listens on {_endpoint(metrics, port)}; see "systemctl status {unit}"')
    return found


def _endpoint(metrics: MetricsConfig, port: int) -> str:
    return f"{metrics.address}:{port}" if metrics.address.version == 4 else f"[{metrics.address}]:{port}"
