"""Tests Slurm's host lists, and which interfaces a host's name stands for."""

from contextlib import suppress
from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config.scalars import Guid
from appliance.core.errors import Refused
from appliance.core.hostlists import compress, expand
from appliance.policy.names import Described, HostNames
from tests.unit.work import steps


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[008-010]", "gpu008 gpu009 gpu010"),
        ("gpu[9-10,7],login1", "gpu9 gpu10 gpu7 login1"),
        ("r[1-2]n[01-02]-ib", "r1n01-ib r1n02-ib r2n01-ib r2n02-ib"),
        ("a, b,", "a b"),
    ],
)
def test_a_host_list_is_expanded_as_slurm_does(text, names):
    assert expand(text, 4) == names.split()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gpu[1-4", "do not pair up"),
        ("gpu[[1]]", "do not pair up"),
        ("gpu[]", "not a number"),
        ("gpu[a-c]", "not a number"),
        ("gpu[4-1]", "write 1-4"),
        ("a[1-60],b[1-41]", "more than 100"),
        ("a[1-999999999][1-999999999]", "more than 100"),
        ("a" * 256, "longer than"),
    ],
)
def test_a_wrong_host_list_is_refused_before_it_is_expanded(text, words):
    def refuse():
        with pytest.raises(Refused, match=words):
            expand(text, 100)

    refuse()  # This compiles the patterns.
    assert steps(refuse) < 3000


@given(st.text("a01,-[] ", max_size=14))
def test_any_text_is_expanded_within_the_bound_or_refused(text):
    with suppress(Refused):
        assert len(expand(text, 50)) <= 50


@given(st.lists(st.from_regex(r"(gpu|r1n)[01]?[0189]{0,2}(-ib)?", fullmatch=True), unique=True))
def test_compressed_names_expand_to_the_same_names(names):
    assert sorted(expand(",".join(compress(names)), 1000)) == sorted(names)


def test_only_names_are_compressed():
    others = ["198.51.100.7", "198.51.100.8", "fd00::9", "fd00::10", "0x0200000000000101", "0x0200000000000102"]
    assert compress(["gpu099", "gpu100", "gpu007", "gpu101", *others]) == ["gpu[007,099-101]", *others]


DESCRIPTIONS = [
    *("gpu001 mlx5_0", "gpu001 mlx5_1", "gpu002.cluster.example.org HCA-1", "login", "swapped HCA-1"),
    *("twin.a.example HCA-1", "twin.b.example HCA-2", "clone HCA-1", "clone HCA-1"),
    *("localhost mlx4_0", "MT4123 ConnectX6   Mellanox Technologies"),
]
NAS = ip_network("192.0.2.10")
NAMES = HostNames(
    [
        *(Described(Guid(number), number, text) for number, text in enumerate(DESCRIPTIONS)),
        *(Described(Guid(port), 20, "dual HCA-1") for port in (21, 22)),
    ],
    [("nas", NAS), ("login", NAS), ("gpu001", Guid(0)), ("Off", Guid(30)), ("swapped", Guid(31))],
)


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("gpu001", [0, 1]),
        ("GPU001  mlx5_1", [1]),
        ("gpu002", [2]),
        ("gpu002.cluster.example.org", [2]),
        ("twin.b.example", [6]),
        ("dual", [21, 22]),
        ("nas", [NAS]),
        ("login", [3, NAS]),
        ("off", [30]),
        ("mt4123 connectx6 mellanox technologies", [10]),
        *((name, []) for name in ("gpu00", "mlx5_0", "localhost", "MT4123", "")),
    ],
)
def test_what_a_name_stands_for(name, found):
    assert NAMES.find(name) == [Guid(each) if isinstance(each, int) else each for each in found]


@pytest.mark.parametrize(("name", "ports"), [("twin", (5, 6)), ("clone", (7, 8)), ("swapped", (4, 31))])
def test_a_name_that_two_hosts_claim_is_refused_with_both(name, ports):
    with pytest.raises(Refused, match=f"several hosts are called {name}: {Guid(ports[0])}.* and {Guid(ports[1])}"):
        NAMES.find(name)
