"""Tests the verdicts on ports, the leaving of dead ones, the cost of probes, and steady loss from overload."""

from dataclasses import replace
from ipaddress import ip_address

import pytest

from appliance.core.timers import now
from appliance.features.liveness.claims import Claim
from appliance.features.liveness.ear import parse
from appliance.features.liveness.evidence import MOST_WITNESSES, Evidence, Verdict
from appliance.linux import frames, solicit
from appliance.linux.announce import announcement
from appliance.policy.overload import Loss, Overload, heavy_losses
from appliance.policy.relief import WorkerLoad
from tests.support.daemon.fabric import further_port, gid, path_to
from tests.support.daemon.rig import CONFIG, mac
from tests.support.daemon.stand_ins import Fabric
from tests.support.system import add_cpus, eventually, ip, sh


class Port:
    """Runs an Evidence through rounds half a second apart."""

    def __init__(self, hosts, partner=False):
        self.evidence, self.time, self.probes = Evidence(), 0.0, 0
        for number in range(hosts):
            self.evidence.on_answer(str(number), ip_address(number + 1), False, 0.0)
        if partner:
            self.evidence.on_answer("partner", ip_address("192.0.2.3"), True, 0.0)

    def run(self, seconds, answers=lambda name: False, manager=False):
        for _ in range(round(2 * seconds)):
            for name, each in self.evidence.next_round(self.evidence.witnesses, self.time).items():
                self.probes += 1
                if answers(name):
                    self.evidence.on_answer(name, each.address, False, self.time)
            if manager:
                self.evidence.on_manager(self.time)
            self.time += 0.5
            self.evidence.judge_hosts(self.time)
        return self.evidence.verdict


def test_a_port_is_dead_after_three_seconds_without_any_answer_and_lives_at_the_first():
    port = Port(3)
    assert (port.run(2.5), port.run(0.5), port.run(3600)) == (Verdict.ALIVE, Verdict.DEAD, Verdict.DEAD)
    assert port.run(0.5, answers=lambda name: name == "1") is Verdict.ALIVE
    assert len(port.evidence.witnesses) == 3


@pytest.mark.parametrize("survivor", range(MOST_WITNESSES))
def test_one_answering_witness_is_enough_and_the_others_are_dropped(survivor):
    port = Port(MOST_WITNESSES)
    for _ in range(60):
        assert port.run(0.5, answers=lambda name: name == str(survivor)) is Verdict.ALIVE
    assert list(port.evidence.witnesses) == [str(survivor)]


def test_an_empty_network_and_a_partner_that_alone_is_away_are_no_problem():
    assert (Port(0).run(60), Port(0, partner=True).run(60)) == (Verdict.ALIVE, Verdict.ALIVE)
    assert Port(2, partner=True).run(60, answers=lambda name: name == "partner") is Verdict.ALIVE


def test_a_long_pause_of_our_own_is_no_verdict():
    port = Port(3)
    port.run(0.5)
    port.evidence.judge_hosts(60.0)
    assert port.evidence.verdict is Verdict.ALIVE


def test_witnesses_outlast_a_silence_that_proved_nothing():
    port = Port(2)
    for _ in range(10):
        port.run(2)
        port.evidence.start_over()
        port.evidence.judge_hosts(port.time)
    assert port.run(3) is Verdict.DEAD


def test_hosts_that_the_manager_still_lists_must_answer_unless_there_is_only_one():
    several, one = Port(2), Port(1)
    assert (several.run(14, manager=True), several.run(1, manager=True)) == (Verdict.ALIVE, Verdict.DESERTED)
    assert (one.run(20, manager=True), one.run(20)) == (Verdict.ALIVE, Verdict.ALIVE)


def test_ten_thousand_hosts_cost_no_more_probes_than_ten():
    few, many = Port(10), Port(10_000)
    for port in few, many:
        port.run(10, answers=lambda name: True)
        port.run(10)
    assert few.probes == many.probes <= 20 + 3 * 20


def test_an_address_is_defended_every_ten_seconds_and_once_more_at_the_end():
    claim, times = Claim(is_shared=False, first=0, last=0), []
    for time in range(20):
        claim.last = min(time, 12)
        if claim.is_to_defend(time):
            claim.defended = time
            times.append(time)
        if claim.is_over(time):
            break
    assert times == [0, 10, 16]


def test_a_shared_address_is_never_taken_back_from_a_new_master():
    claim = Claim(is_shared=True, first=0, last=1)
    assert (claim.is_to_defend(1), claim.is_conflict, claim.is_to_defend(2)) == (False, False, True)
    claim.is_partner, claim.last = True, 3
    assert (claim.is_to_defend(3), claim.is_conflict) == (False, True)


def test_only_a_reply_counts_as_an_answer_and_no_cut_frame_is_misread():
    own, one, other, ipv6 = b"\2" * 6, ip_address("192.0.2.1"), ip_address("192.0.2.2"), ip_address("2001:db8::1")
    reply, news = frames.arp_reply(own, one, b"\4" * 6, other), announcement(own, ipv6)
    heard = [parse(each) for each in (reply, announcement(own, one), news, solicit.solicitation(own, ipv6, ipv6 + 1))]
    assert [(each.address, each.is_answer) for each in heard] == [(one, True), (one, False), *[(ipv6, False)] * 2]
    assert {each.mac for each in heard} == {own.hex(":")}
    assert parse(frames.arp_request(own, ip_address(0), one)) is None
    assert not any(parse(frame[:size]) for frame, sizes in ((reply, 42), (news, 78)) for size in range(14, sizes))


def test_only_steady_and_large_loss_is_overload():
    def after(*rates, received=10_000):
        for rate in rates:
            overload.observe(heavy_losses({Loss("ib_queue_full"): rate}, received, [WorkerLoad(1.0, 0.9)]))
        return list(overload.steady.values())

    overload = Overload()
    assert (after(*[50] * 10), after(*[9] * 10, received=9), after(5000, 5000, 0, 0, 5000, 0, 0)) == ([], [], [])
    assert after(500, 500, 0, 500, 500)[0].startswith("500 packets a second are lost as ib_queue_full, because an Inf")
    assert (len(after(0, 0, 0)), after(0)) == (1, [])
    for _ in range(4):
        overload.observe(heavy_losses({}, 0, [WorkerLoad(0.1, 0), WorkerLoad(1.0, 1.0)]))
    assert after(0)[0].startswith("worker 1 never catches up")


# The rest runs the whole daemon.

HOSTS = range(11, 17)
PORTS = "    port: [mlx5_0/1, mlx5_1/1]\n    bond: %s\n"


def problems(rig):
    return " ".join(rig.json("status")["problems"])


def witnesses(rig):
    file = rig.directory / "witnesses.json"
    return file.read_text().count('"0x0200') if file.exists() else 0


def start(rig, config, count=1, hosts=HOSTS):
    """Starts with that many ports. No host answers through one on which the subnet manager is silent."""
    add_cpus(rig.directory / "sys", hugepage_mb=4096)
    rig.ports = [further_port(number) for number in range(count)]
    rig.fabrics = {port.name: Fabric() for port in rig.ports}
    for fabric in rig.fabrics.values():
        fabric.administrator.paths |= {port.gid: path_to(port.lid) for port in rig.ports}
    rig.config_file.write_text(config)
    rig.start()

    def is_cut_off(host):
        slot = rig.dataplane.peers.get(host, {}).get("slot")
        return slot is None or rig.fabrics[f"{rig.dataplane.port('ib0', slot)['device']}/1"].administrator.silent

    rig.dataplane.is_cut_off = is_cut_off
    for number in hosts:
        rig.answer_for("ib0", f"198.51.100.{number}")
        rig.add_host(number)
    # Only an IPv4 address answers here, and which addresses are asked is random.
    rig.wait_out(lambda: witnesses(rig) >= min(len(hosts), 3 * len(rig.dataplane.links["ib0"]["ports"])))


def freeze(rig, number, is_frozen=True):
    rig.fabrics[f"mlx5_{number}/1"].administrator.silent = is_frozen


def states(rig):
    return list(rig.json("links")[1]["ports"].values())


def wait_out(rig, seconds):
    until = rig.on_loop(now) + seconds
    rig.wait_out(lambda: rig.on_loop(now) > until)


def verdicts(rig):
    return rig.json("counters")["control"]["ports_silent"]


def test_hosts_that_the_manager_no_longer_lists_do_not_count(rig):
    start(rig, CONFIG)
    rig.dataplane.answering.clear()
    for number in HOSTS:
        del rig.fabrics["mlx5_0/1"].administrator.paths[gid(number)]
    rig.wait_out(lambda: witnesses(rig) == 0)
    freeze(rig, 0)
    wait_out(rig, 10)
    assert (rig.json("status")["health"], verdicts(rig)) == ("ok", 0)


def test_a_manager_that_answers_does_not_excuse_all_its_hosts(rig):
    start(rig, CONFIG)
    answering, rig.dataplane.answering = rig.dataplane.answering, {}
    rig.wait_out(lambda: "the subnet manager answers on mlx5_0/1, but 198.51.100." in problems(rig))
    rig.dataplane.answering = answering
    rig.wait_out(lambda: not problems(rig))


def manage_on_the_first_port(rig):
    rig.ports = [replace(port, sm_lid=rig.ports[0].lid) for port in rig.ports]
    rig.emit("port_changed", device="mlx5_0", port=1, reason="sm_change")
    eventually(lambda: rig.json("links")[1]["sm_lid"] == 1)


def test_our_own_manager_is_no_witness_and_hosts_count_as_gone_only_if_it_sees_the_switch(rig):
    start(rig, CONFIG)
    manage_on_the_first_port(rig)
    administrator = rig.fabrics["mlx5_0/1"].administrator
    rig.dataplane.answering.clear()
    administrator.is_isolated = True
    administrator.paths.clear()
    rig.wait_out(lambda: rig.json("links")[1]["state"] == "down")
    wait_out(rig, 10)
    assert rig.json("links")[1]["state"] == "down"
    administrator.is_isolated = False
    rig.wait_out(lambda: not problems(rig))


@pytest.mark.parametrize("bond", ["balance", "active-backup"])
def test_a_port_through_which_another_hears_our_manager_is_not_left_for_its_silent_hosts(rig, bond):
    start(rig, CONFIG + PORTS % bond, 2)
    manage_on_the_first_port(rig)
    rig.dataplane.answering.clear()
    wait_out(rig, 10)
    assert rig.calls("ClearFabric") == []


def test_a_frozen_backup_is_noticed_beside_our_own_manager(rig):
    start(rig, CONFIG + PORTS % "active-backup", 2)
    manage_on_the_first_port(rig)
    freeze(rig, 1)
    rig.wait_out(lambda: states(rig) == ["active", "silent"])


@pytest.mark.parametrize("hosts", [HOSTS, ()], ids=["with hosts", "empty"])
@pytest.mark.parametrize("dead", [0, 1], ids=["primary", "other"])
def test_a_balanced_link_leaves_a_frozen_port_until_it_thaws(rig, dead, hosts):
    start(rig, CONFIG + PORTS % "balance", 2, hosts)
    freeze(rig, dead)
    rig.wait_out(lambda: not rig.dataplane.port("ib0", dead)["up"])
    eventually(lambda: [peer.get("slot") for peer in rig.dataplane.peers.values()] == [1 - dead] * len(hosts))
    wait_out(rig, 20)
    status = rig.json("status")
    assert status["problems"] == [
        f"ib0: port mlx5_{dead}/1 is up, but passes nothing; check the cable and the switch port"
    ]
    assert (states(rig)[dead], states(rig)[1 - dead], status["warnings"]) == ("silent", "active", [])
    freeze(rig, dead, False)
    rig.wait_out(lambda: states(rig) == ["active"] * 2 and not problems(rig))
    assert verdicts(rig) == 1


def test_an_answer_to_multicast_nd_does_not_speak_for_the_hosts_own_port(rig):
    def answer_by_the_primary():
        for number in HOSTS:
            frame = bytearray(announcement(bytes.fromhex(mac(number).replace(":", "")), ip_address(f"fd00::{number}")))
            frame[:6], frame[58] = bytes.fromhex(ip("link show ib0")[0]["address"].replace(":", "")), 0x60
            rig.on_loop(rig.dataplane.to_twin, "ib0", bytes(frame))

    start(rig, CONFIG + PORTS % "balance", 2)
    freeze(rig, 1)
    rig.wait_out(lambda: answer_by_the_primary() or not rig.dataplane.port("ib0", 1)["up"])


@pytest.mark.parametrize("bond", ["balance", "active-backup"])
def test_no_port_is_left_while_all_are_frozen(rig, bond):
    start(rig, CONFIG + PORTS % bond, 2)
    for number in 0, 1:
        freeze(rig, number)
    rig.wait_out(lambda: rig.json("links")[1]["state"] == "down")
    wait_out(rig, 10)
    assert rig.calls("ClearFabric") == []


def test_active_backup_leaves_a_frozen_port_and_names_a_frozen_backup(rig):
    start(rig, CONFIG + PORTS % "active-backup", 2)
    freeze(rig, 0)
    rig.wait_out(lambda: states(rig) == ["silent", "active"] and rig.json("links")[1]["state"] == "up")
    rig.wait_out(lambda: problems(rig).startswith("ib0: port mlx5_0/1 is up, but passes nothing"))
    freeze(rig, 0, False)
    rig.wait_out(lambda: states(rig) == ["backup", "active"])
    freeze(rig, 0)
    rig.wait_out(lambda: states(rig) == ["silent", "active"])


def test_an_ethernet_bond_tries_its_next_port(rig):
    rig.config_file.write_text(
        CONFIG.replace('"0000:00:09.0"', '["0000:00:09.0", "0000:00:0b.0"]\n    bond: active-backup')
    )
    rig.start()
    states = rig.dataplane.links["eth0"]["bond"] = ["active", "waiting"]
    rig.emit("link_changed", link="eth0")
    meet_on_ethernet(rig)
    rig.dataplane.is_cut_off = lambda host: states[0] == "active"
    rig.wait_out(lambda: problems(rig).startswith("eth0: port 0000:00:09.0 of the bond passed nothing"))
    wait_out(rig, 10)
    assert (len(rig.calls("UseNextPort")), rig.json("links")[0]["state"]) == (1, "up")
    states[0] = "down"
    rig.emit("link_changed", link="eth0")
    rig.wait_out(lambda: "passed nothing" not in problems(rig))

    states[0] = "waiting"
    rig.emit("link_changed", link="eth0")
    rig.dataplane.answering.clear()
    wait_out(rig, 30)
    assert len(rig.calls("UseNextPort")) == 1 + 2, "it pauses once both have been tried in vain"


def test_other_hosts_are_asked_before_the_link_is_called_dead(rig):
    rig.start()
    addresses = [f"192.0.2.{number}" for number in range(10, 60)]
    rig.answer_for("eth0", *addresses)
    for address in addresses:
        rig.emit("neighbour_wanted", link="eth0", address=address)
    eventually(lambda: len(rig.dataplane.neighbours) == len(addresses))
    wait_out(rig, 3)
    gone = (rig.directory / "witnesses.json").read_text()
    assert gone.count("06:00") == MOST_WITNESSES
    rig.dataplane.is_cut_off = lambda host: host in gone
    wait_out(rig, 10)
    assert verdicts(rig) == 0


def test_a_little_loss_excuses_no_silence(rig):
    rig.start()
    meet_on_ethernet(rig)
    rig.dataplane.share_lost, rig.dataplane.flooded_since = 0.005, rig.on_loop(now)
    rig.dataplane.answering.clear()
    rig.wait_out(lambda: "nothing answers there" in problems(rig))


def meet_on_ethernet(rig):
    rig.answer_for("eth0", "192.0.2.10")
    rig.emit("neighbour_wanted", link="eth0", address="192.0.2.10")
    rig.wait_out(lambda: (file := rig.directory / "witnesses.json").exists() and mac(10) in file.read_text())


def test_probes_that_are_lost_to_overload_prove_nothing_but_the_overload_is_a_problem(rig):
    rig.start()
    meet_on_ethernet(rig)
    rig.dataplane.flooded_since = rig.on_loop(now)
    rig.dataplane.is_cut_off = lambda host: True
    rig.wait_out(lambda: "packets a second are lost as ethernet_queue_full, because an Ethernet port" in problems(rig))
    assert (rig.json("status")["health"], verdicts(rig)) == ("degraded", 0)
    rig.dataplane.is_cut_off, rig.dataplane.flooded_since = lambda host: False, None
    rig.wait_out(lambda: not problems(rig))


def test_a_link_that_is_given_another_subnet_expects_none_of_its_former_hosts(rig):
    rig.start()
    meet_on_ethernet(rig)
    rig.dataplane.answering.clear()
    rig.wait_out(lambda: problems(rig))
    assert (rig.apply(CONFIG + "mss: off\n").exit_code, rig.json("status")["health"]) == (0, "degraded")
    assert (rig.apply(CONFIG.replace("192.0.2.1", "203.0.113.1")).exit_code, problems(rig)) == (0, "")


def test_another_interface_of_this_machine_is_named_and_the_management_port_answers_for_no_link(rig):
    sh(f"ip tuntap add ens10 mode tap; ip link set ens10 address {mac(1)}")
    rig.answer_for("eth0", "192.0.2.1")
    rig.start(healthy=False)
    rig.wait_out(lambda: f'192.0.2.1: {mac(1)} "our own ens10, which lacks arp_ignore=1"' in problems(rig))
    assert rig.apply(CONFIG + "management: {port: ens10}\n").exit_code == 0
    assert sh("sysctl -n net.ipv4.conf.ens10.arp_ignore") == "1\n"
