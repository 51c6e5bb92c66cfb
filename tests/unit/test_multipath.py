"""Tests routes with several next hops, from the config to the dataplane."""

from ipaddress import ip_address, ip_network

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from appliance.diagnosis.host_routes import check_route, find_route
from appliance.policy.routes import NextHop, Route, RouteType
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually, ip, sh

TO = {4: "203.0.113.0/24", 6: "2001:db8:f::/48"}
ROUTERS = {4: ["192.0.2.20", "198.51.100.21"], 6: ["2001:db8:e::20", "2001:db8:b::21"]}


def config_with(*routes):
    return CONFIG + "routes:\n" + "".join(f"  - {{{route}}}\n" for route in routes)


def through(version, *routers):
    return config_with(*(f'to: "{TO[version]}", via: "{router}"' for router in routers))


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        (["via: 192.0.2.20"] * 2, "already a route"),
        (["via: 192.0.2.20", "link: ib0"], "already a route"),
        (["via: 192.0.2.20", "via: 192.0.2.21, mtu: 1500"], "differ in their MTU"),
        ([f"via: 192.0.2.{20 + number}" for number in range(9)], "at most 8 routers"),
    ],
)
def test_routes_that_cannot_share_are_refused(routes, words):
    with pytest.raises(InvalidConfig, match=words):
        read_config(config_with(*(f"to: default, {route}" for route in routes)), "test")


@pytest.mark.parametrize("version", [4, 6])
def test_next_hops_come_and_go_with_the_config(rig, version):
    def held():
        route = rig.dataplane.routes.get(TO[version])
        return route and [(hop["link"], hop["via"]) for hop in route.get("next_hops", [route])]

    rig.start()
    both = list(zip(("eth0", "ib0"), ROUTERS[version], strict=True))
    for hops in both, both[:1], both[::-1], both[1:], both:
        assert rig.apply(through(version, *(via for _, via in hops))).exit_code == 0
        eventually(lambda: held() == hops)  # noqa: B023
        assert all("router" in each for each in rig.json("status")["problems"]), "no router exists here"
    assert rig.apply(CONFIG).exit_code == 0
    eventually(lambda: not held())
    assert not ip(f"-{version} route show {TO[version]}")


@pytest.mark.parametrize("version", [4, 6])
def test_a_router_that_stops_answering_is_found_out_with_no_traffic(rig, version):
    def silent():
        [route] = [route for route in rig.json("routes") if route["to"] == TO[version]]
        return [hop["via"] for hop in route["next_hops"] if hop["silent"]]

    mortal, static = (ROUTERS[version][0].removesuffix("0") + last for last in "01")
    rig.start()
    # The long reachable time means that Linux alone would never probe the router during this test.
    sh(f"""echo 3600000 >/proc/sys/net/ipv{version}/neigh/eth0/base_reachable_time_ms
        echo 100 >/proc/sys/net/ipv{version}/neigh/eth0/retrans_time_ms
        ip neigh add {mortal} lladdr 02:00:00:00:aa:20 dev eth0 nud reachable
        ip neigh add {static} lladdr 02:00:00:00:aa:21 dev eth0""")
    eventually(lambda: mortal in rig.dataplane.neighbours)
    assert rig.apply(through(version, mortal, static)).exit_code == 0
    rig.wait_out(lambda: silent() == [mortal] and mortal not in rig.dataplane.neighbours)
    assert rig.json("status")["warnings"] == [
        f'no answer from router {mortal} on eth0; "applianctl routes" shows what is left'
    ]
    assert f"{mortal} (silent)" in rig.run("routes").stdout
    assert ip(f"neigh show {static}")[0]["state"] == ["PERMANENT"]
    assert rig.apply(through(version, static)).exit_code == 0
    eventually(lambda: not rig.json("status")["warnings"])


def test_only_the_next_hops_on_links_are_kept():
    hops = [NextHop("eth0" if number % 4 else "eth1", ip_address(f"192.0.2.{number}")) for number in range(1, 12)]
    route = Route(ip_network(TO[4]), RouteType.FORWARD, mtu=1500).through(hops)
    assert route.hops == tuple(hops)
    assert route.limited_to({"eth1"}).hops == (hops[3], hops[7])
    assert route.limited_to({"eth1"}).mtu == 1500
    assert route.limited_to({"ib0"}) == Route(route.to, RouteType.UNREACHABLE)


def test_diagnosis_follows_a_router_that_answers():
    first, second = (NextHop(link, ip_address(via)) for link, via in zip(("eth0", "ib0"), ROUTERS[4], strict=True))
    route = Route(ip_network(TO[4]), RouteType.FORWARD).through([first, second])

    def way(*silent):
        routers = [(hop.link, hop.via) for hop in silent]
        return find_route(read_config(CONFIG, "test"), {None: {route.to: route}}, None, route.to[5], routers)

    assert check_route(way()).text == "203.0.113.0/24 via 192.0.2.20 on eth0 or via 198.51.100.21 on ib0"
    assert (way(first).link, way(first).router) == ("ib0", second.via)
    assert check_route(way(first)).text.endswith("on ib0; not via 192.0.2.20 on eth0, where no router answers")
    assert way(first, second).router == first.via
