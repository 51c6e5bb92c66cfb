"""Tests conversations with the subnet administrator."""

from collections import Counter
from dataclasses import replace

import pytest

from appliance.config.scalars import DevicePort, Guid
from appliance.core.addresses import Gid
from appliance.core.errors import Refused, Waiting
from appliance.fabric.discovery import choose_port
from appliance.fabric.layout import Malformed
from appliance.fabric.sa import groups, lanes, prompts
from appliance.fabric.sa.events import (
    GroupGone,
    GroupJoined,
    LinkJoined,
    LinkLost,
    PathFailed,
    PathFound,
)
from appliance.fabric.sa.lanes import Lane
from appliance.fabric.sa.notices import Trap
from appliance.fabric.sa.records import JoinState, Status
from appliance.fabric.sa.window import LINK_WINDOW
from tests.support.daemon.fabric import BROADCAST, PORT, Administrator, gid, guid, path_to
from tests.unit.conversation import Conversation

ALL_NODES, SOLICITED = Gid("ff12:601b:ffff::1"), Gid("ff12:601b:ffff::1:ff00:5")
ROUTED = Gid("ff12:401b:ffff::100:5")


@pytest.fixture
def joined():
    talk = Conversation()
    talk.subnet.groups.set_memberships({ALL_NODES}, 0)
    talk.subnet.paths.want(gid(3), 0)
    assert [type(event) for event in talk.register()] == [LinkJoined, GroupJoined, PathFound]
    talk.sent.clear()
    return talk


def test_a_silent_manager_is_asked_again_with_back_off():
    talk = Conversation()
    talk.sa.silent = True
    assert talk.register(20) == []
    assert [time for time, _ in talk.sent] == [0, 1, 2.5, 5.5, 6.5, 8, 12, 13, 14.5]
    assert len({mad[8:16] for _, mad in talk.sent}) == len(talk.sent)
    assert "does not answer" in talk.subnet.problem
    talk.sa.silent = False
    assert [type(event) for event in talk.run(1)] == [LinkJoined]
    assert talk.subnet.problem is None


def test_a_late_answer_counts_but_not_twice():
    talk = Conversation()
    talk.sa.silent = True
    talk.register(3)
    first, second = (Administrator().answer(mad) for _, mad in talk.sent[:2])
    assert talk.subnet.on_mad(first, 3)
    assert not talk.subnet.on_mad(second, 3)
    assert talk.subnet.broadcast.qkey == 0xB1B


@pytest.mark.parametrize(
    ("status", "port", "group", "words"),
    [
        (Status.INSUFFICIENT_COMPONENTS, {}, {}, 'partition 0x7fff has no broadcast group; add "ipoib"'),
        (Status.INVALID_REQUEST, {"mtu": 2048}, {"mtu": 5}, "has MTU 4096, but mlx5_0/1 only 2048; set mtu=4"),
        (
            Status.INVALID_REQUEST,
            {},
            {"rate": 12},
            "needs 56 Gb/s, but mlx5_0/1 runs at 40; check the cable, or set rate=7",
        ),
        (Status.INVALID_REQUEST, {}, {}, "full member"),
        (Status.NO_RESOURCES, {}, {}, "multicast LIDs"),
        (Status.BUSY, {}, {}, "busy"),
        (0x001C, {}, {}, "status 0x001c"),
    ],
)
def test_refusals_are_explained_and_retried(status, port, group, words):
    talk = Conversation(replace(PORT, **port))
    talk.sa.refuse_joins, talk.sa.broadcast = status, replace(talk.sa.broadcast, **group)
    assert talk.register(5) == []
    assert words in talk.subnet.problem
    talk.sa.refuse_joins = 0
    assert [type(event) for event in talk.run(10)] == [LinkJoined]


def test_a_dead_manager_takes_nothing_down(joined):
    joined.sa.silent = True
    joined.subnet.paths.refresh(gid(3), 0)
    assert joined.register(600) == []
    assert joined.subnet.paths.record(gid(3)).dlid == 3
    joined.sa.silent, joined.sa.paths[gid(3)] = False, path_to(3, dlid=33)
    assert joined.run(15) == [PathFound(gid(3))]


def test_the_kernel_that_answers_for_a_dead_manager_takes_nothing_down(joined):
    joined.sa.refuse_joins = Status.UNSUPPORTED
    assert joined.register(600) == []
    assert "does not answer" in joined.subnet.problem


def test_a_manager_that_forgot_us_without_a_word_is_reminded(joined):
    joined.sa.members.clear()
    joined.sa.subscriptions.clear()
    joined.sa.paths[gid(3)] = path_to(3, dlid=33)
    assert joined.run(5) == [PathFound(gid(3))]
    assert (joined.sa.members, joined.sa.subscriptions) == ({BROADCAST: 1, ALL_NODES: 1}, {64, 65, 66, 67})


def test_a_manager_that_knows_us_is_asked_for_no_paths_but_reminded_of_the_groups(joined):
    del joined.sa.members[ALL_NODES]
    assert joined.run(61) == []
    assert (joined.sa.members, joined.sa.path_queries) == ({BROADCAST: 1, ALL_NODES: 1}, 1)


def test_a_refused_refresh_keeps_the_path_unless_the_port_was_reported_gone(joined):
    del joined.sa.paths[gid(3)]
    assert joined.register(100) == []
    assert joined.subnet.paths.record(gid(3)).dlid == 3
    assert joined.notice(Trap.PORT_WENT, gid(3)) == [PathFailed(gid(3))]
    assert joined.subnet.paths.record(gid(3)) is None

    joined.sa.paths[gid(3)] = path_to(3, dlid=33)
    assert joined.notice(Trap.PORT_CAME, gid(3), 0.5) == [PathFound(gid(3))]


def test_a_late_report_of_a_port_that_is_back_takes_nothing_down(joined):
    assert joined.notice(Trap.PORT_WENT, gid(3), 10) == []
    del joined.sa.paths[gid(3)]
    assert joined.register(100) == []


def test_reports_cost_nothing_for_strangers_and_little_for_a_port_that_flaps(joined):
    joined.notice(Trap.PORT_CAME, gid(4))
    assert not joined.sent
    for _ in range(200):
        joined.notice(Trap.PORT_CAME, gid(3), 0.01)
    joined.sa.paths[gid(3)] = path_to(3, dlid=33)
    assert joined.notice(Trap.PORT_CAME, gid(3), 1) == [PathFound(gid(3))]
    assert len(joined.sent) <= 10


def test_a_restarted_daemon_carries_on_from_its_note_unless_the_port_has_changed(joined):
    after = Conversation()
    after.sa.silent = True
    assert after.subnet.resume(joined.subnet.saved_state)
    after.subnet.paths.adopt(path_to(3), 0)
    assert after.register(600) == [PathFound(gid(3))]
    assert (after.subnet.broadcast, after.subnet.paths.record(gid(3))) == (joined.subnet.broadcast, path_to(3))
    after.sa.silent, after.sa.paths[gid(3)] = False, path_to(3, dlid=33)
    assert {type(event) for event in after.run(15)} == {LinkJoined, PathFound}
    for change in ({"lid": 9}, {"pkeys": (0x8001, 0xFFFF)}, {"gid": gid(9)}):
        assert not Conversation(replace(PORT, **change)).subnet.resume(joined.subnet.saved_state)


def test_hosts_are_prompted_as_soon_as_a_new_manager_answers_and_until_the_slowest_has_rejoined(joined):
    joined.run(200)
    joined.sa.silent = True
    joined.register(2)
    assert not joined.prompted
    joined.sa.silent = False
    joined.run(200)
    assert joined.prompted == [(202.5 + wait, gid(3)) for wait in (0, 0.5, 1.5, 3.5, 7.5, 15.5, 31.5)]


def test_no_host_is_prompted_once_the_manager_has_died_again(joined):
    joined.register(0.2)
    assert (len(joined.prompted), joined.subnet.is_answered) == (1, True)
    joined.sa.silent = True
    joined.run(1.5)
    assert not joined.subnet.is_answered
    joined.run(600)
    assert (len(joined.prompted), joined.subnet.is_answered) == (1, False)
    joined.sa.silent = False
    joined.run(60)
    assert (len(joined.prompted), joined.subnet.is_answered) == (8, True)


@pytest.mark.parametrize("absence", [0.5, 2, 3.5, 6])
def test_a_check_that_went_to_a_dead_manager_does_not_delay_the_prompts_for_the_next(joined, absence):
    joined.register(0.2)
    joined.sa.silent = True
    joined.run(absence)
    joined.sa.silent = False
    joined.prompted.clear()
    joined.register(prompts.TURN)
    assert [port for _, port in joined.prompted] == [gid(3)]


def test_a_manager_that_asks_us_to_register_is_not_counted_on_until_it_answers(joined):
    joined.sa.silent = True
    joined.register()
    assert not joined.subnet.is_answered


def test_a_cluster_is_prompted_at_a_bounded_rate_and_a_forgotten_port_is_not(joined):
    ports = [gid(number) for number in range(200, 3200)]
    for number, port in enumerate(ports, 200):
        joined.sa.paths[port] = path_to(number)
        joined.subnet.paths.want(port, joined.now)
    joined.run(10)
    joined.subnet.register(joined.now)
    joined.run()
    joined.subnet.paths.forget(ports[-1])
    joined.run(200)
    assert {port for time, port in joined.prompted if time < 17} == {gid(3), *ports[:-1]}
    by_second = Counter(int(time) for time, _ in joined.prompted)
    assert max(by_second.values()) <= 500 + prompts.PORTS_PER_TURN
    assert len(joined.prompted) == 7 * 3000


def test_a_restarted_daemon_prompts_the_hosts_that_it_takes_over(joined):
    after = Conversation()
    after.subnet.resume(joined.subnet.saved_state)
    after.register()
    after.subnet.paths.adopt(path_to(3), 0)
    after.run()
    assert after.prompted == [(0, gid(3))]


def test_a_new_managers_parameters_are_followed(joined):
    joined.sa = Administrator(replace(joined.sa.broadcast, mtu=5, qkey=9), mlids={ALL_NODES: 0xC777})
    link, group = joined.register()
    assert (link.broadcast.ip_mtu, link.broadcast.qkey, group.record.mlid) == (4092, 9, 0xC777)
    assert joined.sa.path_queries == 1


def test_the_link_is_lost_at_the_second_refusal_and_returns_with_its_groups(joined):
    joined.sa.refuse_joins = Status.INSUFFICIENT_COMPONENTS
    assert joined.register() == []
    assert joined.run(1) == [LinkLost()]
    assert joined.subnet.paths.record(gid(3)) is None
    joined.sa.refuse_joins = 0
    assert [type(event) for event in joined.run(10)] == [LinkJoined, GroupJoined]


def test_sending_creates_no_group(joined):
    joined.subnet.groups.want_to_send(SOLICITED, 0)
    assert joined.run() == [GroupGone(SOLICITED)]
    assert SOLICITED not in joined.sa.mlids


def test_an_absent_group_is_not_asked_for_with_every_packet_but_at_once_when_it_is_reported(joined):
    for _ in range(20):
        joined.subnet.groups.want_to_send(SOLICITED, joined.now)
        assert joined.run(0.1) == [GroupGone(SOLICITED)]
    assert len(joined.sent) == 1
    joined.sa.mlids[SOLICITED] = 0xC005
    joined.notice(Trap.GROUP_CAME, SOLICITED)
    joined.subnet.groups.want_to_send(SOLICITED, joined.now)
    assert [type(event) for event in joined.run()] == [GroupJoined]
    del joined.sa.mlids[SOLICITED]
    assert joined.notice(Trap.GROUP_WENT, SOLICITED) == [GroupGone(SOLICITED)]


def test_the_oldest_sender_gives_way_to_a_new_one(joined):
    for number in range(3000):
        joined.sa.mlids[ROUTED + number] = 0xC200 + number
        joined.subnet.groups.want_to_send(ROUTED + number, joined.now)
        assert type(joined.run(0.005)[-1]) is GroupJoined
    assert len(joined.sa.members) == 2 + groups.MAX_SEND_ONLY


def test_a_scan_is_paced_and_delays_no_path(joined):
    for number in range(20_000):
        joined.subnet.groups.want_to_send(SOLICITED + number, joined.now)
        joined.run(0.0001)
    assert len(joined.sent) <= Lane.SENDER.value * (2 + lanes.BURST) + 2
    joined.subnet.paths.want(gid(4), joined.now)
    assert PathFound(gid(4)) in joined.run()


def test_a_send_only_membership_expires(joined):
    joined.sa.mlids[ROUTED] = 0xC005
    joined.subnet.groups.want_to_send(ROUTED, 0)
    [event] = joined.run(29)
    assert (event.record.mlid, event.receive, joined.sa.members[ROUTED]) == (0xC005, False, JoinState.SEND_ONLY)
    assert joined.run(2) == [GroupGone(ROUTED)]
    assert ROUTED not in joined.sa.members


def test_a_sender_becomes_a_member_and_leaves_as_both(joined):
    joined.sa.mlids[SOLICITED] = 0xC005
    joined.subnet.groups.want_to_send(SOLICITED, 0)
    joined.run()
    joined.subnet.groups.set_memberships({ALL_NODES, SOLICITED}, 0)
    assert [event.receive for event in joined.run(50)] == [True]
    joined.subnet.groups.set_memberships({ALL_NODES}, 50)
    assert joined.run() == [GroupGone(SOLICITED)]
    assert joined.sent[-1][1][56 + 48] == JoinState.FULL | JoinState.SEND_ONLY


def test_a_refused_group_is_named_and_retried(joined):
    joined.sa.refuse_joins = Status.NO_RESOURCES
    joined.subnet.groups.set_memberships({ALL_NODES, SOLICITED}, 0)
    joined.run()
    assert "multicast LIDs" in joined.subnet.groups.missing()[SOLICITED]
    joined.sa.refuse_joins = 0
    joined.run(1)
    assert not joined.subnet.groups.missing()


def test_a_scan_meets_a_window_and_a_bound(joined):
    joined.sa.silent = True
    for number in range(2000):
        joined.subnet.groups.want_to_send(SOLICITED + number, 0)
    assert len(joined.run()) == joined.counters["sa_send_only_overflows"] == 2000 - groups.MAX_SEND_ONLY
    assert len(joined.sent) == LINK_WINDOW


def test_a_missing_path_is_not_asked_for_with_every_packet(joined):
    for _ in range(10):
        joined.subnet.paths.want(gid(250), joined.now)
        assert joined.run(0.05) == [PathFailed(gid(250))]
    assert len(joined.sent) == 1
    assert "no path" in joined.subnet.paths.problem(gid(250))


def test_an_unusable_record_is_no_answer(joined):
    joined.sa.paths[gid(4)] = path_to(4, mtu=0)
    joined.subnet.paths.want(gid(4), 0)
    with pytest.raises(Malformed):
        joined.run()
    joined.sa.paths[gid(4)] = path_to(4)
    assert joined.run(1) == [PathFound(gid(4))]


def test_choosing_the_port_and_the_pkey():
    second = replace(PORT, number=2, gid=gid(9), pkeys=(0x7FFF, 0x0001, 0x8001))
    assert choose_port([PORT], ()) == PORT
    assert (
        choose_port([PORT, second], [Guid(guid(9))]) == choose_port([PORT, second], [DevicePort("mlx5_0", 2)]) == second
    )
    with pytest.raises(Refused, match="several"):
        choose_port([PORT, second], ())
    with pytest.raises(Waiting, match="only mlx5_0/1"):
        choose_port([PORT], [Guid(guid(9))])
    assert [second.pkey_index(key) for key in (0xFFFF, 0x0001, 0x8002)] == [0, 2, None]
