"""Tests that no MAD or order of events crashes the state machines, or makes them ask for what the dataplane refuses."""

from contextlib import suppress
from dataclasses import replace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from appliance.core.addresses import Gid
from appliance.fabric.cm.actions import StartQp, UseQp
from appliance.fabric.cm.messages import Drep, Dreq, Mra, Rej, Req, Rtu
from appliance.fabric.layout import Malformed
from appliance.fabric.mad import Path, Remote
from appliance.fabric.sa.events import GroupGone, GroupJoined, LinkLost, SendToSa
from appliance.fabric.sa.notices import Notice, Trap, read_report
from appliance.fabric.sa.records import JoinState, Status
from tests.support.daemon.fabric import BROADCAST, PORT, Administrator, gid, path_to, report
from tests.unit.conversation import Conversation
from tests.unit.wire import Wire, rep, req

# Random bytes would never pass the check of the header, so the tests damage only a few bytes of a valid MAD.
BYTES = st.one_of(st.sampled_from([0, 1, 0x7F, 0x80, 0xFF]), st.integers(0, 255))
DAMAGE = st.tuples(
    st.dictionaries(st.integers(0, 175), BYTES, max_size=8), st.sampled_from([256, 256, 256, 100, 23, 0])
)
GROUPS = [Gid("ff12:601b:ffff::1:ff00:1") + number for number in range(3)]


def damaged(mad, damage):
    changes, length = damage
    return bytes(changes.get(place, byte) for place, byte in enumerate(mad[:length]))


@settings(max_examples=300)
@example([(1, ({66: 0, 67: 10}, 256))])  # This is a REP with a receive MTU of 10.
@given(st.lists(st.tuples(st.integers(0, 6), DAMAGE), max_size=8))
def test_any_cm_mad_is_acted_on_or_counted(mads):
    wire = Wire()
    wire.connect()
    ours = wire.expects(Req)
    ids = {"local_id": 80, "remote_id": ours.local_id}
    sound = [req(), rep(ours), Rtu(**ids), Rej(**ids), Mra(**ids), Dreq(**ids, remote_qpn=ours.qpn), Drep(**ids)]
    for kind, damage in mads:
        malformed = wire.counters["mads_malformed"]
        mad = damaged(sound[kind].to_mad(1), damage)
        wire.manager.on_mad(mad, Remote(PORT.guid, 0, Path(3)), wire.now)
        if len(mad) < 256 or mad[:4] != b"\1\7\2\3":
            assert (wire.counters["mads_malformed"], list(wire.manager.actions)) == (malformed + 1, [])
        wire.wait(1)
    assert all(1 <= start.path_mtu <= 5 and start.path.dlid == 3 for start in wire.did(StartQp))
    assert all(68 <= use.mtu <= 65520 for use in wire.did(UseQp))
    wire.manager.link_down("ib0")
    wire.wait(1000)
    assert (wire.qps, list(wire.manager.connections), wire.manager.deadline) == ({}, [], None)


@given(DAMAGE)
def test_any_report_is_acknowledged_in_kind_or_is_no_report(damage):
    mad = damaged(report(Trap.PORT_CAME, gid(3)), damage)
    with suppress(Malformed):
        if read := read_report(mad):
            notice, acknowledgement = read
            assert (acknowledgement[3], acknowledgement[8:18], len(acknowledgement)) == (0x86, mad[8:18], 256)
            Conversation().subnet.on_notice(notice, 0)


SA_STEPS = st.one_of(
    st.tuples(st.sampled_from(["answer", "answer twice", "lose", "wait", "register", "restart"]), st.integers(0, 7)),
    st.tuples(st.sampled_from(["want", "invalidate", "forget", "move", "send", "join"]), st.integers(0, 7)),
    st.tuples(st.just("refuse"), st.sampled_from([*Status][:-1])),
    st.tuples(st.just("report"), st.tuples(st.sampled_from(Trap), st.sampled_from([gid(3), gid(4), *GROUPS]))),
    st.tuples(st.just("damage"), DAMAGE),
)


@settings(max_examples=300)
@given(st.lists(SA_STEPS, max_size=40))
def test_after_any_order_of_sa_events_a_sound_manager_puts_everything_right(steps):
    talk = Conversation()
    subnet, unanswered, wanted, received = talk.subnet, [], set(), {}

    def follow(event):
        match event:
            case SendToSa(mad):
                unanswered.append(mad)
            case GroupJoined(record, receive):
                received[record.mgid] = record.mlid if receive else None
            case GroupGone(mgid):
                received.pop(mgid, None)
            case LinkLost():
                received.clear()

    subnet.groups.set_memberships(wanted, 0)
    talk.register()
    for step, value in steps:
        match step:
            case "answer" | "answer twice" | "lose" if unanswered:
                answer = talk.sa.answer(unanswered.pop(value % len(unanswered)))
                for _ in range({"answer": 1, "answer twice": 2, "lose": 0}[step]):
                    subnet.on_mad(answer, talk.now)
            case "damage" if unanswered:
                with suppress(Malformed):
                    subnet.on_mad(damaged(talk.sa.answer(unanswered.pop()), value), talk.now)
            case "wait":
                talk.now += value
                subnet.on_timer(talk.now)
            case "register":
                subnet.register(talk.now)
            case "restart":
                talk.sa = Administrator(replace(talk.sa.broadcast, qkey=value), talk.sa.paths)
            case "refuse":
                talk.sa.refuse_joins = value
            case "report":
                subnet.on_notice(Notice(trap=value[0], gid=value[1]), talk.now)
            case "want" | "invalidate":
                getattr(subnet.paths, step)(gid(3 + value % 2), talk.now)
            case "forget":
                subnet.paths.forget(gid(3 + value % 2))
            case "move":
                talk.sa.paths[gid(3)] = path_to(3, dlid=30 + value)
            case "send":
                subnet.groups.want_to_send(GROUPS[value % 3], talk.now)
            case "join":
                wanted = {mgid for bit, mgid in enumerate(GROUPS) if value >> bit & 1}
                subnet.groups.set_memberships(wanted, talk.now)
        while subnet.events:
            follow(subnet.events.popleft())

    talk.sa = Administrator(talk.sa.broadcast, talk.sa.paths)
    told = talk.register(100)
    for address in gid(3), gid(4):
        subnet.paths.want(address, talk.now)
    for event in told + talk.run(1):
        follow(event)
    assert (subnet.problem, subnet.groups.missing()) == (None, {})
    assert talk.sa.members == dict.fromkeys({BROADCAST, *wanted}, JoinState.FULL)
    assert received == {mgid: talk.sa.mlids[mgid] for mgid in wanted}
    assert all(subnet.paths.record(address) == talk.sa.paths[address] for address in (gid(3), gid(4)))
