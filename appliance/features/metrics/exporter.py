"""Serves the gateway's metrics to Prometheus.

appliance-metrics.service runs it as `python3 -m appliance.features.metrics.exporter ADDRESS:PORT`.
"""

import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from appliance import features
from appliance.cli import client
from appliance.core import locations
from appliance.core.errors import Refused
from appliance.core.gauge import Samples
from appliance.core.varlink import Json
from appliance.hardware.port_counters import WAIT

# A scrape makes two calls to applianced, and both must end within Prometheus's default timeout of ten seconds.
_TIMEOUT = 4
_TRAFFIC = {
    "rx_bytes": ("receive_bytes", "Bytes of IP received."),
    "rx_packets": ("receive_packets", "Packets received."),
    "tx_bytes": ("transmit_bytes", "Bytes of IP sent."),
    "tx_packets": ("transmit_packets", "Packets sent."),
    "rx_missed": ("receive_missed", "Frames that the NIC found faulty or had no buffer for."),
}
_PORT_TRAFFIC = {
    "rx_bytes": ("receive_bytes", "Bytes received on one port of a link."),
    "rx_packets": ("receive_packets", "Packets received on one port of a link."),
    "tx_bytes": ("transmit_bytes", "Bytes sent on one port of a link."),
    "tx_packets": ("transmit_packets", "Packets sent on one port of a link."),
}


def _family(name: str, meaning: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"appliance_{name}", meaning, labels=labels.split())
    for *values, number in samples:
        if isinstance(number, int | float):
            family.add_metric([*map(str, values)], number)
    return family


def _status(status: Json) -> Iterator[Metric]:
    links, peers = status["links"], status["peers"]
    states = dict.fromkeys(("ok", "degraded", "standby", "down", status["health"]))
    yield _family("info", "The release.", "version", [(status["version"], 1)])
    yield _family(
        "health", "1 for the health that status shows.", "state", ((s, s == status["health"]) for s in states)
    )
    yield _family("warnings", "The warnings that status shows.", "", [(len(status["warnings"]),)])
    yield _family("change_unconfirmed", "1 while a change awaits confirmation.", "", [(bool(status["unconfirmed"]),)])
    ups = ((x["name"], x["kind"], x["state"] == "up") for x in links)
    yield _family("link_up", "1 if it is up, and not known to pass nothing.", "link kind", ups)
    yield _family("link_info", "1, with the link's VRF.", "link vrf", ((x["name"], x["vrf"], 1) for x in links))
    claimed = ((x["name"], len(x["claimants"])) for x in links)
    yield _family("link_address_conflicts", "The link's addresses that another host has too.", "link", claimed)
    stranded = [(status["routes_without_router"],)]
    yield _family("routes_without_router", "Routes of which no router answers.", "", stranded)
    yield _family("link_mtu_bytes", "The link's MTU.", "link", ((x["name"], x["mtu"]) for x in links))
    speeds = ((x["name"], x["speed_mbps"] * 125_000) for x in links if x["speed_mbps"])
    yield _family("link_speed_bytes", "The port's speed, in bytes a second.", "link", speeds)
    established = [("out", peers["connected"]), ("in", peers["inbound"])]
    yield _family("connections_established", "Connections, by who opened them.", "direction", established)
    for gauges in features.collect("metrics", "gauges"):
        yield from (_family(*gauge) for gauge in gauges(status))


def _counters(counters: Json) -> Iterator[Metric]:
    for key, (name, meaning) in _TRAFFIC.items():
        samples = ((link, counts.get(key)) for link, counts in counters["links"].items())
        yield _family(f"link_{name}_total", meaning, "link", samples)
    bonded = [(each["link"], each["port"], each) for each in counters["link_ports"]]
    for key, (name, meaning) in _PORT_TRAFFIC.items():
        yield _family(f"port_{name}_total", meaning, "link port", ((a, b, x[key]) for a, b, x in bonded))
    active = ((link, port, each["state"] == "active") for link, port, each in bonded)
    yield _family("port_active", "1 if the port carries its share of the link's traffic.", "link port", active)
    hosts = ((link, port, each["hosts"]) for link, port, each in bonded)
    yield _family("port_hosts", "InfiniBand hosts that have their seat on the port.", "link port", hosts)
    workers = list(enumerate(counters["workers"]))
    seated = ((number, each["hosts"]) for number, each in workers)
    yield _family("worker_hosts", "InfiniBand hosts that have their seat at the worker.", "worker", seated)
    forwarded = ((number, each["forwarded"]) for number, each in workers)
    yield _family("forwarded_packets_total", "Packets routed from link to link.", "worker", forwarded)
    slow = ((number, each["slow_path"]) for number, each in workers)
    yield _family("slow_path_packets_total", "Received packets that the fast path could not forward.", "worker", slow)
    busy = ((number, each["busy_us"] / 1e6) for number, each in workers)
    yield _family("worker_busy_seconds_total", "Time spent on packets, not on waiting for them.", "worker", busy)
    yield _family("drops_total", "Packets dropped.", "reason", counters["drops"].items())
    yield _family("events_total", "Events in the dataplane.", "event", counters["events"].items())
    yield _family("control_events_total", "Events in applianced.", "event", counters["control"].items())
    for name, amount in counters["gauges"].items():
        yield _family(name, f"The dataplane's {name.replace('_', ' ')}.", "", [(amount,)])
    ports = counters["ports"].items()
    errors = ((port, name, count) for port, counts in ports for name, count in counts.items() if name != WAIT)
    yield _family("port_errors_total", "An InfiniBand port's own error counters.", "port counter", errors)
    waits = ((port, counts.get(WAIT)) for port, counts in ports)
    yield _family("port_transmit_wait_ticks_total", "Ticks in which it had data to send, but no credit.", "port", waits)


class Gateway(Collector):
    def __init__(self, socket: Path) -> None:
        self._socket = socket

    def collect(self) -> Iterator[Metric]:
        answered = {"applianced": False, "dataplane": False}
        try:
            yield from _status(client.call(self._socket, "GetStatus", _TIMEOUT))
            answered["applianced"] = True
            yield from _counters(client.call(self._socket, "GetCounters", _TIMEOUT))
            answered["dataplane"] = True
        except Refused:
            pass
        yield _family(
            "up", "1 if the service answered. The dataplane is asked through applianced.", "service", answered.items()
        )


def registry(socket: Path) -> CollectorRegistry:
    made = CollectorRegistry()
    made.register(Gateway(socket))
    return made


def main(endpoint: str, socket: str | Path = locations.RUN_DIRECTORY / locations.CONTROL_SOCKET) -> None:
    address, _, port = endpoint.rpartition(":")
    try:
        start_http_server(int(port), address.strip("[]"), registry(Path(socket)))
    except OSError as error:
        sys.exit(f"cannot listen on {endpoint}: {error.strerror}")
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
