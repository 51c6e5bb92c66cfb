"""Helps tests to read configs that they expect to be valid or invalid."""

import sys
from dataclasses import is_dataclass

import pytest

from appliance.config.keys import keys_of
from appliance.config.model import Config
from appliance.config.reader import read_config, top_keys
from appliance.config.syntax.document import InvalidConfig

LINKS = """version: 1
ethernet:
  eth0: {port: eno1, addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
  red: {port: eno2, vrf: tenant, addresses: 192.0.2.1/24}
  member: {port: eno3}
infiniband:
  ib0: {addresses: 198.51.100.1/24}
  ib1: {pkey: 0x8001}
bridges:
  br0: {links: [member, ib1], addresses: 203.0.113.1/24}
"""


def read(sections):
    return read_config(LINKS + sections, "config.yaml")


def assert_refused(text, words):
    with pytest.raises(InvalidConfig) as refusal:
        read_config(text, "config.yaml")
    [mistake] = refusal.value.mistakes
    assert words in f"{mistake.message}; {mistake.hint}"


def mistakes(text):
    with pytest.raises(InvalidConfig) as raised:
        read_config(text, "gateway.yaml")
    return raised.value.mistakes


def declarations():
    """Returns the declared keys of each mapping in the config, including the top level."""
    top = top_keys()
    modules = (module for name, module in list(sys.modules.items()) if name.startswith("appliance."))
    records = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    return [top, *filter(None, (keys_of(each) for each in records - {Config} if is_dataclass(each)))]
