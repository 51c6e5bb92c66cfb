"""Tests that traffic that the config forbids never passes, whatever happens to our nftables rules."""

import socket

import pytest

from appliance.core.errors import Refused
from tests.stack.site import LINKS, NAT, OUTBOUND_ONLY, OWN, RULES, hosts
from tests.support.stack.gateway import sh
from tests.support.stack.packets import ACK, SYN, TCP, ping, tcp, udp

CONFIG = LINKS + NAT % "" + OUTBOUND_ONLY + "management: {in_band: eth1}\n"
MISSING = "rules_missing", "rules_missing_inbound"
DAMAGE = [
    "nft flush ruleset",
    "nft delete table inet appliance",
    "nft delete table netdev appliance",
    "nft flush table inet appliance",
    "nft 'add table inet appliance { flags dormant; }'",
]


def listening(port):
    return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)


def handshakes(gateway, host):
    arrivals = gateway.network.arrivals
    return [x for x in arrivals if (x.host, x.packet.protocol, x.packet.flags) == (host, TCP, SYN | ACK)]


@pytest.mark.parametrize("damage", DAMAGE)
def test_without_rules_and_without_applianced_nothing_forbidden_passes(boot, damage):
    gateway = boot(CONFIG)
    outside, inside, lan = hosts(gateway)
    for family in 4, 6:
        gateway.converse(inside, outside, udp(inside[family], outside[family]))
        gateway.converse(lan, outside, udp(lan[family], outside[family]))
    gateway.stop_daemon()
    sh(damage)
    with listening(22):
        for family in 4, 6:
            gateway.is_dropped(outside, tcp(outside[family], inside[family]), *MISSING)
            gateway.is_dropped(inside, udp(inside[family], outside[family], 6001), *MISSING)
            gateway.is_dropped(outside, tcp(outside[family], OWN[family]), *MISSING)
            # Traffic that no rule covers still passes, and hosts can still resolve the gateway's address.
            gateway.converse(lan, outside, udp(lan[family], outside[family]))
            gateway.network.ask_for(outside, OWN[family])
            gateway.wait_for(lambda: (OWN[family], True) in gateway.network.claims, "the answer")  # noqa: B023
    assert not handshakes(gateway, outside)


@pytest.mark.parametrize("damage", DAMAGE)
def test_without_rules_nothing_reaches_the_gateways_own_services(boot, damage):
    gateway = boot(LINKS)
    outside, *_ = hosts(gateway)
    gateway.stop_daemon()
    sh(damage)
    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as service:
        service.bind(("", 53))
        for to_all in False, True:
            packet = udp(outside[4], "192.0.2.255" if to_all else OWN[4], 53)
            gateway.is_dropped(outside, packet, "rules_missing_inbound", to_all=to_all)
        for tags in "88a80000", "88a8000081000000":
            before = gateway.drops().get("unknown_vlan", 0)
            gateway.network.send_tagged(outside, bytes.fromhex(tags), udp(outside[4], OWN[4], 53, payload=bytes(30)))
            gateway.wait_for(lambda: gateway.drops().get("unknown_vlan", 0) > before, "the drop")  # noqa: B023
        with pytest.raises(BlockingIOError):
            service.recv(1)


def test_an_old_copy_of_our_rules_does_not_open_ssh(boot):
    gateway = boot(LINKS + "management: {in_band: eth0}\n")
    outside, *_ = hosts(gateway)
    (saved := gateway.directory / "nftables.conf").write_text("flush ruleset\n" + sh("nft list ruleset"))
    gateway.apply(LINKS)
    gateway.stop_daemon()
    sh(f"nft -f {saved}")
    with listening(22):
        gateway.is_dropped(outside, tcp(outside[4], OWN[4]), "rules_missing")
    assert not handshakes(gateway, outside)


def test_an_old_copy_of_our_rules_proves_nothing(boot):
    gateway = boot(LINKS + RULES % "{action: deny, ports: 25}")
    outside, inside, _ = hosts(gateway)
    gateway.passes(outside, tcp(outside[4], inside[4]))
    (saved := gateway.directory / "nftables.conf").write_text("flush ruleset\n" + sh("nft list ruleset"))
    gateway.apply(LINKS + OUTBOUND_ONLY)
    gateway.stop_daemon()
    sh(f"nft -f {saved}")
    gateway.is_dropped(outside, tcp(outside[4], inside[4], 23), "rules_missing")


@pytest.mark.parametrize("damage", [*DAMAGE, "nft insert rule inet appliance input accept"])
def test_lost_rules_are_put_back_and_reported(boot, damage):
    gateway = boot(CONFIG)
    outside, inside, lan = hosts(gateway)
    before = sh("nft --stateless list ruleset")
    sh(damage)
    gateway.wait_for(lambda: gateway.ask("GetCounters")["control"]["rules_restored"] == 1, "the daemon to notice")
    gateway.wait_for(lambda: gateway.status()["health"] == "ok", "the rules")
    assert sorted(sh("nft --stateless list ruleset").splitlines()) == sorted(before.splitlines())
    assert any("restoring nftables rules" in each["event"] for each in gateway.ask("ListEvents"))
    assert gateway.converse(inside, outside, udp(inside[4], outside[4])).source == OWN[4]
    gateway.is_dropped(outside, tcp(outside[4], inside[4]), "firewall_denied")
    with listening(22):
        gateway.is_dropped(outside, tcp(outside[4], OWN[4]), "host_firewall")
        gateway.send(lan, tcp(lan[4], "198.18.7.1"))
        gateway.wait_for(lambda: handshakes(gateway, lan), "ssh to answer where it is open")


def test_other_programs_tables_are_no_loss_and_stay(boot):
    gateway = boot(CONFIG)
    sh("nft add table ip other; nft add chain ip other c")
    gateway.apply(CONFIG + "mss: off\n")
    assert gateway.ask("GetCounters")["control"]["rules_restored"] == 0
    assert "chain c" in sh("nft list table ip other")


def test_a_deny_list_of_bogons_loads_whole(boot):
    bogons = '"::/128", "::ffff:0:0/96", "::/96", "100::/64", "::/8", 0.0.0.0/8, 192.0.2.8/29, 192.0.2.10'
    gateway = boot(LINKS + NAT % ", except: '::ffff:0:0/96'" + RULES % f"{{action: deny, from: [eth0, {bogons}]}}")
    outside, inside, lan = hosts(gateway)
    assert gateway.status()["problems"] == []
    gateway.is_dropped(outside, udp(outside[4], lan[4]), "firewall_denied")
    gateway.converse(outside, lan, udp(outside[6], lan[6]))
    assert gateway.converse(inside, outside, udp(inside[4], outside[4])).source == OWN[4]


def site_rules(directory, rule="udp dport 7 drop"):
    (file := directory / "site.nft").write_text(
        f"table inet site {{ chain c {{ type filter hook forward priority 5; meta mark set 9; {rule}; }}; }}\n"
    )
    return LINKS + f"firewall: {{include: {file}}}\n"


def test_rules_that_fail_at_boot_close_forwarding_until_they_load(boot, tmp_path):
    gateway = boot(site_rules(tmp_path, "nonsense"))
    outside, inside, _ = hosts(gateway)
    [problem] = gateway.status()["problems"]
    assert "so nothing is forwarded" in problem
    gateway.is_dropped(outside, udp(outside[4], inside[4]), "not_forwardable")
    gateway.passes(outside, ping(outside[4], OWN[4]))
    gateway.apply(site_rules(tmp_path))
    gateway.converse(outside, inside, udp(outside[4], inside[4]))
    assert gateway.status()["health"] == "ok"


def test_a_sites_lost_rules_come_back_or_close_forwarding(boot, tmp_path):
    config = site_rules(tmp_path)
    gateway = boot(config)
    outside, inside, _ = hosts(gateway)
    sh("nft flush chain inet site c")
    gateway.wait_for(lambda: "dport 7" in sh("nft list ruleset") and not gateway.status()["problems"], "the rules")
    site_rules(tmp_path, "nonsense")
    with pytest.raises(Refused, match=r"site\.nft"):
        gateway.apply(config)
    checked = gateway.run("config", "check", gateway.directory / "config.yaml")
    assert (checked.returncode, "site.nft:1" in checked.stderr) == (1, True), checked.stderr
    gateway.passes(outside, udp(outside[4], inside[4]))
    sh("nft flush chain inet site c")
    gateway.wait_for(lambda: "nothing is forwarded" in str(gateway.status()["problems"]), "the problem")
    gateway.is_dropped(outside, udp(outside[4], inside[4], 7), "not_forwardable")


def test_a_twin_that_is_made_anew_is_opened_again(boot):
    gateway = boot(CONFIG)
    outside, inside, _ = hosts(gateway)
    index = socket.if_nametoindex("eth0")
    sh("ip link del eth0")
    gateway.wait_for(lambda: dict(map(reversed, socket.if_nameindex())).get("eth0", index) != index, "the twin")
    gateway.apply(CONFIG)
    assert gateway.converse(inside, outside, udp(inside[4], outside[4])).source == OWN[4]
    assert gateway.ask("GetCounters")["control"]["rules_restored"] == 0


def test_a_sites_flowtable_is_refused(boot, tmp_path):
    gateway = boot(LINKS)
    config = site_rules(tmp_path)
    (tmp_path / "site.nft").write_text("table inet site {\n  flowtable fast { hook ingress priority 0; }\n}\n")
    with pytest.raises(Refused, match="has a flowtable"):
        gateway.apply(config)
