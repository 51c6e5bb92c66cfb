"""Tests sFlow from the packets to the collectors, which are nfdump's sfcapd and tshark."""

import socket
import subprocess

from scapy.layers.inet import IP, UDP
from scapy.packet import Raw
from scapy.utils import wrpcap

from appliance.api.interfaces import indexes
from tests.stack.site import LINKS, hosts
from tests.support.stack.gateway import DEADLINE, sh
from tests.support.stack.packets import tcp, udp

INDEX = indexes(["eth0", "eth1", "ib0"])
SFLOW = "sflow: {collectors: [127.0.0.1, '127.0.0.1:7000'], sampling: 1, interval: 1, address: 192.0.2.1}\n"


def test_collectors_see_who_sends_what_by_which_links_but_no_payload(boot, tmp_path):
    gateway = boot(LINKS)
    client, server, tagged = hosts(gateway)
    (flows := tmp_path / "flows").mkdir()
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own,
        subprocess.Popen(["sfcapd", "-b", "127.0.0.1", "-w", flows], stderr=subprocess.DEVNULL) as sfcapd,
    ):
        try:
            own.bind(("127.0.0.1", 7000))
            own.settimeout(DEADLINE)
            gateway.wait_for(lambda: ":6343 " in sh("ss -Hlnu"), "sfcapd")
            gateway.apply(LINKS + SFLOW)
            gateway.passes(client, tcp(client[4], server[4], 988, 40001))
            gateway.passes(server, udp(server[6], client[6], 2049, 40002))
            gateway.passes(tagged, udp(tagged[4], server[4], 53, 40003))
            received = [own.recv(2000)]
            while not ((40003).to_bytes(2) + b"\0\x35" in b"".join(received[:-1]) and b"eth1" in received[-1]):
                received.append(own.recv(2000))
            gateway.wait_for(lambda: sh("ss -Hlnu sport = 6343").split()[1] == "0", "sfcapd to read")
            assert gateway.status()["warnings"] == []
        finally:
            sfcapd.terminate()

    listed = sh(f"nfdump -R {flows} -q -N -6 -o 'fmt:%sa %da %dp %in %out' 'src port > 40000 and src port < 40004'")
    assert {tuple(line.split()) for line in listed.splitlines()} == {
        (client[4], server[4], "988", str(INDEX["eth0"]), str(INDEX["ib0"])),
        (server[6], client[6], "2049", str(INDEX["ib0"]), str(INDEX["eth0"])),
        (tagged[4], server[4], "53", str(INDEX["eth1"]), str(INDEX["ib0"])),
    }
    assert b"serial" not in b"".join(received)

    wrpcap(str(capture := tmp_path / "sflow.pcap"), [IP() / UDP(sport=1, dport=6343) / Raw(x) for x in received])
    decoded = sh(f"tshark -r {capture} -V")
    counted = gateway.ask("GetCounters")["links"]["eth1"]
    wanted = "Agent address: 192.0.2.1", "Sampling rate: 1 out of 1", "ID: 7", "Interface Type: 199"
    assert [each for each in wanted if each.lower() not in decoded.lower()] == []
    assert f"Input Octets: {counted['rx_bytes'] + 22 * counted['rx_packets']}" in decoded


def test_status_names_a_collector_that_is_gone_and_sampling_ends_with_the_section(boot):
    gateway = boot(LINKS + SFLOW.replace("127.0.0.1, ", "203.0.113.9, "))
    client, server, _ = hosts(gateway)
    wanted = "to 203.0.113.9:6343: network is unreachable", "to 127.0.0.1:7000: connection refused"
    gateway.wait_for(lambda: all(each in str(gateway.status()["warnings"]) for each in wanted), "the warnings")
    assert gateway.ask("GetCounters")["control"]["sflow_datagrams_lost"]
    gateway.restart_dataplane()
    assert "sFlow: 1 packet in 1 to 203.0.113.9:6343 and 127.0.0.1:7000." in gateway.run("status").stdout
    gateway.passes(client, udp(client[4], server[4], 1, 2))
    gateway.apply(LINKS)
    sampled = gateway.ask("GetCounters")["events"]["sflow_samples"]
    gateway.passes(client, udp(client[4], server[4], 1, 2))
    assert gateway.ask("GetCounters")["events"]["sflow_samples"] == sampled > 0
