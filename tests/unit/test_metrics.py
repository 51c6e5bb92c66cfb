"""Tests the metrics, the services that export them, and the examples that use them."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client import generate_latest

from appliance.features.metrics import exporter
from tests.support.alerts import MONITORING, assert_firing, promtool
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT
from tests.support.system import DEADLINE, eventually, sh, write_files


def scrape(rig):
    return generate_latest(exporter.registry(rig.directory / "control.sock")).decode()


@pytest.fixture
def gateway(rig):
    counters = {"counters/symbol_error": 4, "counters/port_xmit_wait": 99, "counters/link_downed": "N/A (no PMA)"}
    write_files(rig.directory / "sys/class/infiniband/mlx5_0/ports/1", counters | {"hw_counters/out_of_buffer": 2})
    rig.start()
    return rig


def test_the_metrics_are_well_formed_and_say_what_is_down(gateway):
    text = scrape(gateway)
    promtool("check", "metrics", input=text)
    assert set(text.splitlines()) >= {
        'appliance_health{state="ok"} 1.0',
        'appliance_link_up{kind="infiniband",link="ib0"} 1.0',
        'appliance_link_info{link="ib0",vrf="default"} 1.0',
        'appliance_link_receive_bytes_total{link="eth0"} 34000.0',
        'appliance_forwarded_packets_total{worker="0"} 1000.0',
        'appliance_drops_total{reason="no_route"} 3.0',
        'appliance_port_errors_total{counter="symbol_error",port="mlx5_0/1"} 4.0',
        'appliance_port_errors_total{counter="out_of_buffer",port="mlx5_0/1"} 2.0',
        'appliance_port_transmit_wait_ticks_total{port="mlx5_0/1"} 99.0',
    }
    assert "link_downed" not in text
    gateway.stop_dataplane()
    assert 'appliance_up{service="applianced"} 1.0\nappliance_up{service="dataplane"} 0.0' in scrape(gateway)
    gateway.stop()
    assert 'appliance_up{service="applianced"} 0.0' in scrape(gateway)


def test_the_alerts_and_the_dashboard_are_valid_and_name_only_real_metrics(gateway, tmp_path):
    promtool("check", "config", MONITORING / "prometheus.yml")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [each["expr"].replace("$__rate_interval", "1m") for panel in panels for each in panel["targets"]]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "queries.yml")

    gauges = re.findall(r'JSON_NUMBER\(\s*"(\w+)"', (ROOT / "dataplane/methods/report.c").read_text())
    offered = {*re.findall(r"# TYPE (\w+)", scrape(gateway)), *(f"appliance_{name}" for name in gauges)}
    assert set(re.findall(r"appliance_\w+", "".join(queries) + (MONITORING / "alerts.yml").read_text())) <= offered


def test_the_alerts_fire_for_trouble_and_not_for_everyday_drops():
    series = {
        'appliance_link_up{link="ib0"}': "1 0x30",
        'appliance_link_up{link="eth0"}': "1x31",
        'appliance_drops_total{reason="ib_queue_full"}': "0+6000x31",
        'appliance_drops_total{reason="own_multicast"}': "0+6000x31",
    }
    firing = ['alertname="GatewayLinkDown", link="ib0"', 'alertname="GatewayDropping", reason="ib_queue_full"']
    assert_firing(series, "alertname, link, reason", firing)


def test_the_services_follow_the_config(gateway, monkeypatch):
    def orders():
        return [line.split()[1:] for line in log.read_text().splitlines()]

    def fetch():
        with (
            suppress(OSError),
            build_opener(ProxyHandler({})).open("http://192.0.2.1:9470/metrics", timeout=DEADLINE) as page,
        ):
            return page.read().decode()

    (log := gateway.directory / "systemctl.log").touch()
    write_files(gateway.directory / "bin", {"systemctl": f'#!/bin/sh\necho "$@" >> {log}'})
    (gateway.directory / "bin/systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{gateway.directory}/bin:{os.environ['PATH']}")

    gateway.apply(CONFIG + "metrics: {address: 192.0.2.1}\n")
    eventually(
        lambda: orders() == [["restart", "appliance-metrics.service"], ["restart", "appliance-node-exporter.service"]]
    )
    for port in 9100, 9470:
        assert f'iifname "eth0" ip daddr 192.0.2.1 tcp dport {port} accept' in sh("nft list ruleset")
    assert (gateway.directory / "appliance-node-exporter.env").read_text() == "LISTEN=192.0.2.1:9100\n"
    gateway.apply(CONFIG + "metrics: {address: 192.0.2.1, node_port: off}\n")
    eventually(lambda: orders()[2:] == [["stop", "appliance-node-exporter.service"]])
    assert "nothing listens on 192.0.2.1:9470" in gateway.json("status")["problems"][0]

    command = [
        sys.executable,
        "-m",
        "appliance.features.metrics.exporter",
        "192.0.2.1:9470",
        gateway.directory / "control.sock",
    ]
    with subprocess.Popen(command, cwd=ROOT) as exporter:
        try:
            assert 'appliance_up{service="dataplane"} 1.0' in eventually(fetch)
            assert gateway.json("status")["problems"] == []
        finally:
            exporter.terminate()
    gateway.apply(CONFIG + "metrics: {address: 192.0.2.9}\n")
    assert gateway.json("status")["warnings"] == ["metrics: no interface has 192.0.2.9"]
    assert "9470" not in sh("nft list ruleset")
    gateway.apply(CONFIG)
    eventually(lambda: not list(gateway.directory.glob("appliance-*.env")))
