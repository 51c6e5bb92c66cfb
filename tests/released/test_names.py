"""Tests that every name that has been released still exists."""

import pytest

from tests.released import changelog, names
from tests.released.disks import RELEASES
from tests.released.tour import take_tour

# This maps each line that may disappear from a list to the words of its upgrade step in CHANGELOG.md.
WITHDRAWN: dict[str, str] = {}


@pytest.fixture(scope="session")
def seen():
    return take_tour(RELEASES[0])


def released(release, kind):
    return (release / f"names/{kind}.txt").read_text().splitlines()


def assert_kept(release, kind, today):
    missing = set(released(release, kind)) - set(today)
    gone = sorted(name for name in missing if not (name in WITHDRAWN and changelog.says(WITHDRAWN[name])))
    assert not gone, "\n".join([f"{release.name} has these {kind}, and they have gone:", *gone])


@pytest.mark.parametrize("kind", names.FROM_HELP)
def test_the_programs_still_offer_the(release, kind):
    assert_kept(release, kind, names.FROM_HELP[kind]())


@pytest.mark.parametrize("kind", names.FROM_TOUR)
def test_a_running_gateway_still_has_the(release, seen, kind):
    assert_kept(release, kind, names.FROM_TOUR[kind](seen))


def test_the_keys_of_every_released_command_are_listed(release):
    commands = {each.removeprefix("applianctl ") for each in released(release, "commands") if " " in each}
    listed = {each.partition(" .")[0] for each in released(release, "json-keys")}
    # `config` only groups other commands, and `config schema` prints the config's keys, which have their own list.
    assert commands - listed == {"config", "config schema"}
