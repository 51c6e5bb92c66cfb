"""Tests a group's key, what is derived from it, who gets to see it, and how long a returning gateway waits."""

import pytest

from appliance.cli.support_bundle import without_secrets
from appliance.config.checks import advice
from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.features.redundancy.config.sessions import key_in_use
from appliance.features.redundancy.sessions.keys import Keys
from appliance.features.redundancy.sessions.readiness import LONGEST_WAIT, Master, Readiness
from tests.support.daemon.rig import CONFIG

SECRET = "Zq8/x+T0pSecret-Value_1="
NAT = "nat: [{from: 198.51.100.0/24, out: eth0}]\n"
GROUP = "redundancy:\n  id: 51\n  addresses: [192.0.2.9, 198.51.100.9]\n"
KEYED = f"{CONFIG}{NAT}{GROUP}  key: {SECRET}\n"


@pytest.mark.parametrize(
    "group",
    [
        f"{GROUP}  key: {SECRET}  # shared\n",
        f'{GROUP}  "key" :   "{SECRET}"\n',
        f"redundancy: [{{id: 51, key: '{SECRET}', addresses: 192.0.2.9}}]\n",
        f"redundancy: {{id: 51, addresses: 192.0.2.9, key: {SECRET}}}\n",
    ],
)
def test_a_key_that_is_accepted_can_be_hidden(group):
    config = read_config(CONFIG + NAT + group, "test")
    assert key_in_use(config) == SECRET
    assert "Secret" not in repr(config) + without_secrets(group)
    assert "192.0.2.9" in without_secrets(group)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("key: T0pSecret", "16 to 200 characters"),
        ("key: T0pSecret with some spaces", "only letters, digits"),
        (f"key:\n    {SECRET}", "could not be hidden"),
        (f"key: >-\n    {SECRET}", "could not be hidden"),
        (f"key: &name {SECRET}", "could not be hidden"),
        (f'key: "\\x41{SECRET}"', "could not be hidden"),
    ],
)
def test_other_keys_are_refused(line, words):
    with pytest.raises(InvalidConfig, match=words) as refusal:
        read_config(f"{CONFIG}{GROUP}  {line}\n", "test")
    assert "Secret" not in refusal.value.message


@pytest.mark.parametrize("group", ["{id: 0, key: %s}", "{id: 51, key:%s}", '{id: 51, key: "%s}', "{key: %s!}"])
def test_a_mistake_does_not_quote_the_key(group):
    with pytest.raises(InvalidConfig) as refusal:
        read_config(f"{CONFIG}redundancy: {group % SECRET}\n", "test")
    assert "Secret" not in f"{refusal.value.message} {refusal.value.mistakes}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (KEYED, None),
        (CONFIG + GROUP, None),
        (CONFIG + NAT, None),
        (CONFIG + NAT + GROUP, "are not carried"),
        (CONFIG + "firewall: {outbound_only: ib0}\n" + GROUP, "are not carried"),
        (KEYED.replace(SECRET, "replace-this-with-your-own"), "the example's"),
        (KEYED.replace("192.0.2.9, ", ""), "eth0 has no virtual IPv4 address"),
    ],
)
def test_a_check_says_why_sessions_would_not_survive(text, words):
    assert [words in each for each in advice(read_config(text, "test"))] == [True] * bool(words)


def test_only_an_admin_is_shown_the_key(rig, monkeypatch):
    def shown():
        return [rig.run(command).stdout for command in ("config show", "config show 1", "config diff 1")]

    rig.start()
    for secret in SECRET + "old", SECRET:
        assert rig.apply(f"{CONFIG}{GROUP}  key: {secret}\n").exit_code == 0
    assert [SECRET in each for each in shown()] == [True, True, False], "a diff tends to end up in a log"
    assert rig.config_file.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr("appliance.daemon.callers._CREDENTIALS", Observer())
    assert all("key: ****" in each and "Secret" not in each for each in shown())


class Observer:
    """Stands in for the format of a caller's credentials, and reads each caller as an ordinary user."""

    size = 12

    def unpack(self, _):
        return 1, 1000, 1000


def test_every_release_derives_the_same_keys():
    keys = Keys.from_secret(SECRET)
    assert (keys.badge("192.0.2.2"), keys.address("192.0.2.2")) == (
        "192.0.2.2 b73ea1459137f99d",
        "fe80::362c:2103:b3a4:ad00",
    )
    assert len({keys.preshared, keys.private("192.0.2.2"), keys.private("192.0.2.3")}) == 3


def test_a_badge_counts_only_with_its_own_key_and_identity():
    keys, badge = Keys("01"), Keys("01").badge("192.0.2.2")
    assert keys.identity_in(badge) == "192.0.2.2"
    others = "", "é é", badge.replace("2.2", "2.3"), Keys("02").badge("192.0.2.2")
    assert {keys.identity_in(each) for each in others} == {None}


SILENT, SENDING, DONE = (Master("first", *progress) for progress in ((False, False), (True, False), (False, True)))


def test_a_claim_to_be_master_holds_a_gateway_back_only_for_a_while():
    readiness = Readiness()
    assert readiness.why_wait(SILENT, now=0) == "learning the sessions of first"
    assert not readiness.why_wait(None, now=1)
    assert readiness.why_wait(SILENT, now=LONGEST_WAIT - 1)
    assert not readiness.why_wait(SILENT, now=LONGEST_WAIT)
    assert not readiness.why_wait(SENDING, now=LONGEST_WAIT + 1)


def test_a_gateway_waits_for_as_long_as_sessions_arrive_and_again_after_an_absence():
    readiness = Readiness()
    assert all(readiness.why_wait(SENDING, now=turn * LONGEST_WAIT) for turn in range(3))
    assert not readiness.why_wait(DONE, now=200)
    assert not readiness.why_wait(SILENT, now=201)
    readiness.on_absent()
    assert readiness.why_wait(SILENT, now=1000)
    readiness.on_master()
    assert not readiness.why_wait(SILENT, now=1001)


@pytest.mark.parametrize("written", ["key: ab,{}", "key:\n    {}", "key: >-\n    {}", "- key: ab}}{}"])
def test_a_key_that_is_refused_or_never_read_is_hidden_too(written):
    hidden = without_secrets(f"redundancy:\n  {written.format(SECRET)}\n  id: 51\n")
    assert (SECRET in hidden, hidden.endswith("\n  id: 51\n")) == (False, True)
