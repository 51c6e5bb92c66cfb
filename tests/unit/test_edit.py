"""Tests how the config is edited and saved."""

import errno
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.config import edit, values
from appliance.config.reader import read_config
from appliance.config.scalars import Mode
from appliance.core.errors import Refused
from appliance.core.files import StagedFile

BLOCK = """\
version: 1   # first
infiniband:
    ib0:
        port: 0002e90300001234
        mtu: ~    # to be decided
    ib1:
peers:
-   match: 198.51.100.7  # old-style host
    mode: datagram

# the rest
-   mtu: 1500
    match: 198.51.100.8
mss: off"""
FLOW = "{version: 1, infiniband: {ib0: {}, ib1: {pkey: 2}}, peers: [{match: 198.51.100.7, mtu: 2000, mode: cm},]}\n"
BARE = "version: 1\ninfiniband:\n  ib0:\n  ib1: {pkey: 2}\n# the end\n"


def changed(text, target, value):
    config, targets = read_config(text, ""), dict.fromkeys(map(values.parse_target, target.split()))
    if isinstance(value, Mode):
        return edit.set_mode(text, config, targets, value)[0]
    return edit.set_mtu(text, config, targets, value)[0]


@pytest.mark.parametrize(
    ("target", "value", "old", "new"),
    [
        ("ib0", 9000, "mtu: ~", "mtu: 9000"),
        ("ib0", Mode.CONNECTED, "decided\n", "decided\n        mode: connected\n"),
        ("ib1", 2044, "ib1:", "ib1: {mtu: 2044}"),
        ("198.51.100.7", 1500, "datagram\n", "datagram\n    mtu: 1500\n"),
        ("198.51.100.8", 1400, "1500", "1400"),
        ("198.51.100.8", None, "-   mtu: 1500\n    match: 198.51.100.8\n", ""),
        ("198.51.100.9", None, "", ""),
        ("2001:db8::/32", 1280, "mss:", '- {match: "2001:db8::/32", mtu: 1280}\nmss:'),
        ("198.51.100.7", Mode.AUTO, "-   match: 198.51.100.7  # old-style host\n    mode: datagram\n", ""),
    ],
)
def test_nothing_else_in_the_file_changes(target, value, old, new):
    assert changed(BLOCK, target, value) == BLOCK.replace(old, new)


def test_auto_is_written_where_another_mode_would_be_inherited():
    text = changed(changed(BARE, "ib0", Mode.CONNECTED), "198.51.100.7", Mode.AUTO)
    assert read_config(text, "").rules[0].mode is Mode.AUTO


@pytest.mark.parametrize(
    ("before", "after"), [(",", ""), ("  # one, two\n  ,", "  # one, two\n  "), (" # a,\n", " # a,\n")]
)
def test_the_only_rule_takes_its_trailing_comma_along(before, after):
    text = f"{BARE}peers: [{{match: 198.51.100.7, mtu: 2000}}{before} ]\n"
    assert changed(text, "198.51.100.7", None) == f"{BARE}peers: [{after} ]\n"


TARGETS = st.sampled_from(["ib0", "ib1", "198.51.100.7", "198.51.100.8", "2001:db8::", "0x0002c90300a1b2c3"])


@settings(max_examples=60)
@given(
    st.sampled_from([BLOCK, FLOW, BARE, BARE + "peers: []", BARE + "peers:  # none\n"]),
    st.lists(st.tuples(TARGETS, st.sampled_from([None, None, 1500, *Mode])), max_size=8),
)
def test_any_series_of_changes_works_in_any_style(text, changes):
    for target, value in changes:
        text = changed(text, target, value)
        if value == 1500:
            config = read_config(text, "")
            rules = {rule.match: rule for rule in config.rules}
            assert (config.link(target) or rules[values.parse_target(target)]).mtu == 1500


def test_a_value_shared_by_an_anchor_is_left_to_the_administrator():
    with pytest.raises(Refused, match="cannot change safely"):
        changed("version: 1\ninfiniband:\n  a: {mtu: &big 9000}\n  b: {pkey: 2, mtu: *big}\n", "a", 1500)


def test_saving_goes_through_a_symlink_and_keeps_permissions(tmp_path):
    real, link = tmp_path / "data/config.yaml", tmp_path / "config.yaml"
    real.parent.mkdir()
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    staged = StagedFile(link, "new")
    assert real.read_text() == "old"
    staged.commit()
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o640)
    assert list(real.parent.iterdir()) == [real]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "config.yaml"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Refused, match="No space left"):
        StagedFile(path, "new")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
