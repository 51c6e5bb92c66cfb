"""Tests that a config that a release accepted still starts, and still has the same meaning."""

import shutil

import pytest
from ruamel.yaml import YAML

from tests.released import changelog, gateway
from tests.released.disks import RELEASES
from tests.released.machine import machine
from tests.released.programs import applianctl
from tests.released.values import values_in
from tests.support.system import eventually, sh

CONFIGS = [file for release in RELEASES for file in sorted(release.glob("configs/*.yaml"))]
[CONFLICTS] = (file for file in CONFIGS if file.match("a6a7f3e/configs/conflicts.yaml"))


def each_of(files):
    return pytest.mark.parametrize("file", files, ids=lambda file: f"{file.parts[-3]}-{file.stem}")


def keys_in(value, released, path=""):
    """Yields the keys of a config as config-keys.txt writes them, with NAME in the place of a link's name."""
    if isinstance(value, list):
        for each in value:
            yield from keys_in(each, released, path)
    elif isinstance(value, dict):
        has_names = any(each.startswith(f"{path}.NAME.") for each in released)
        for key, each in value.items():
            yield (longer := f"{path}.{'NAME' if has_names else key}".removeprefix("."))
            yield from keys_in(each, released, longer)


def test_the_samples_use_every_released_key(release):
    keys = {line for line in (release / "names/config-keys.txt").read_text().splitlines() if " = " not in line}
    sample = YAML(typ="base", pure=True).load(release / "configs/every-key.yaml")
    assert keys - set(keys_in(sample, keys)) == set()


@each_of(CONFIGS)
def test_every_value_is_read_as_the_release_read_it(file):
    today = set(values_in(file))
    changed = [line for line in file.with_suffix(".values").read_text().splitlines() if line not in today]
    assert not changed, "\n".join(["These values are no longer read:", *changed])


@each_of([file for file in CONFIGS if file != CONFLICTS and file.stem != "saved-as-cp1252"])
def test_it_is_still_valid_as_a_new_config(file):
    # The test needs a private machine, because on a gateway the check would ask applianced about included files.
    with machine():
        assert applianctl(f"config check {file}")["valid"]


@each_of([file for file in CONFIGS if file.stem == "saved-as-cp1252"])
def test_a_file_in_an_old_encoding_is_refused_as_new_and_converted_as_stored(file):
    assert changelog.says("A new file in any other encoding is refused")
    with machine():
        assert applianctl(f"config check {file}", status=1)["hint"] == "save the file as UTF-8"
        shutil.copy(file, gateway.CONFIG)
        with gateway.booted():
            assert gateway.status()["config_problem"] is None
            assert applianctl("config show")["text"] == file.read_text("cp1252")
            assert gateway.CONFIG.read_bytes() == file.read_text("cp1252").encode()


def test_mistakes_that_a6a7f3e_accepted_are_refused_and_still_start_as_the_changelog_says():
    assert changelog.says("`config check` and `config apply` refuse these. A stored config that has one starts")
    assert changelog.says("A stored pool shrinks to its longest run of free addresses.")
    refused = {
        "via: 192.0.2.9": "A router, BGP neighbour, name server, DHCP server, lease, DHCP range or port forward's",
        "via: 192.0.2.255": "A router at a subnet's own or broadcast address",
        "pool: 192.0.2.250-254": "A NAT pool that holds a router",
        "to: 192.0.2.9": "A firewall rule that leads to the gateway's virtual address",
        "range: 198.51.100.2-199": "DHCP range or port forward's target on a virtual address",
    }
    with machine():
        mistakes = applianctl(f"config check {CONFLICTS}", status=1)["mistakes"]
        for mistake, (setting, step) in zip(mistakes, refused.items(), strict=True):
            assert setting in mistake["source"]
            assert changelog.says(step)

        shutil.copy(CONFLICTS, gateway.CONFIG)
        with gateway.booted():
            eventually(lambda: "192.0.2.254" in [route["via"] for route in applianctl("routes")])
            status = gateway.status()
            assert (status["health"], status["config_problem"]) == ("degraded", None)
            assert applianctl("config show")["text"] == CONFLICTS.read_text()
            assert all(each["message"] in " ".join(status["problems"]) for each in mistakes)
            assert "to 192.0.2.250-192.0.2.253 " in sh("nft list ruleset")
