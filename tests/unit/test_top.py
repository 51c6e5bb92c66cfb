"""Tests `applianctl top`."""

import json

import click

from appliance.cli import top
from appliance.gateway import descriptions
from tests.support.daemon.fabric import guid
from tests.support.daemon.terminal import Terminal
from tests.support.system import eventually


def counters(time, amount, session=1, links=("eth0",)):
    traffic = {"rx_bytes": 1000 * amount, "tx_bytes": 0, "rx_packets": amount, "tx_packets": 0}
    return {
        "time": time,
        "session": session,
        "links": dict.fromkeys(links, traffic),
        "states": {"eth0": "up"},
        "workers": [{"forwarded": amount, "busy_us": 500 * amount, "hosts": 3}],
        "link_ports": [],
        "drops": [
            {"reason": name, "total": total, "description": None, "latest": []}
            for name, total in {"no_route": 900, "too_big": amount}.items()
            if total
        ],
        "hosts": [],
    }


def test_rates():
    found = top.rates(counters(10, 100), counters(12, 500, links=("eth0", "new")))
    assert [(link["rx_bps"], link["rx_pps"]) for link in found["links"]] == [(1_600_000, 200), (0, 0)]
    assert found["workers"] == [{"load": 0.1, "forwarded_pps": 200, "hosts": 3}]
    assert [(drop["reason"], drop["pps"]) for drop in found["drops"]] == [("too_big", 200), ("no_route", 0)]
    assert top.rates(counters(10, 100), counters(12, 5, session=2)) is None


def test_a_large_gateway_fits_the_screen():
    links = [f"link{number}" for number in range(32)]
    found = top.rates(counters(0, 0, links=links), counters(1, 12_345_678, links=links))
    lines = [*map(click.unstyle, top.Screen().lines(found, height=22))]
    assert (len(lines), lines[0].endswith("(11 of 32)"), lines[1].split()[2]) == (22, True, "98.8G")


def test_on_a_terminal_it_outlasts_the_dataplane_and_ends_with_q(rig, monkeypatch):
    monkeypatch.setattr(descriptions, "_ROUND", 0.02)
    rig.fabric.administrator.descriptions[guid(11)] = b"node11"
    rig.start()
    rig.add_host(11)
    eventually(lambda: rig.peer(11)["description"])
    [host] = json.loads(rig.run("top --json -i 0.5").stdout)["hosts"]
    assert (host["address"], host["description"]) == ("198.51.100.11", "node11")
    assert "\x1b" not in rig.run("top -i 0.5").stdout

    with Terminal(rig.directory, "applianctl top -i 0.5") as terminal:
        terminal.expect("node11")
        rig.stop_dataplane()
        terminal.expect("the dataplane is not running")
        rig.start_dataplane()
        terminal.expect("no_route", "q")
        assert terminal.finish() == 0
    assert "\x1b[?1049l" in terminal.output
