"""Tests the options that the real dnsmasq gives a client."""

from ipaddress import ip_address

from tests.stack.site import LINKS
from tests.support.stack.dhcp import dnsmasq, offer_for, options_of
from tests.support.stack.network import FABRIC, vlan

ROUTER, MTU, WANTED, VENDOR, USER_CLASS, ARCHITECTURE, ROUTES = 3, 26, 55, 60, 77, 93, 121


def test_each_architecture_gets_its_own_boot_file(boot):
    gateway = boot(rf"""{LINKS}
dhcp:
  eth1: {{range: 198.18.7.100-199}}
  ib0:
    range: 198.51.100.100-199
    boot:
      - {{server: 192.0.2.60, file: "tag:a,b#c"}}
      - {{architecture: bios, server: 192.0.2.61, file: undionly.kpxe}}
      - {{architecture: ipxe, file: "http://192.0.2.62/boot.ipxe?a=1,2"}}
      - {{architecture: uefi-x64, server: 192.0.2.63, file: 'boot\x64\new.efi'}}
      - {{architecture: http-arm64, file: "http://192.0.2.64/arm.efi"}}
""")
    client = gateway.host(FABRIC)

    def told(number, user_class=b"other", client=client):
        offer = offer_for(gateway, client, {ARCHITECTURE: number.to_bytes(2), USER_CLASS: user_class})
        return str(ip_address(offer[20:24])), offer[108:236].rstrip(b"\0").decode(), options_of(offer).get(VENDOR)

    with dnsmasq(gateway):
        assert told(0) == ("192.0.2.61", "undionly.kpxe", None)
        assert told(7) == told(9) == ("192.0.2.63", r"boot\x64\new.efi", None)
        assert told(11) == ("192.0.2.60", "tag:a,b#c", None)
        assert told(19)[1:] == ("http://192.0.2.64/arm.efi", b"HTTPClient")
        for number in 0, 11, 19:
            assert told(number, b"iPXE")[1:] == ("http://192.0.2.62/boot.ipxe?a=1,2", None)
        assert told(0, client=gateway.host(vlan(7)))[1] == ""


def test_hosts_are_told_routes_and_an_mtu_that_they_can_use(boot):
    gateway = boot(f"""{LINKS}
dhcp:
  eth1: {{range: 198.18.7.100-199, mtu: 9000, default_route: off, routes: [{{to: 10.0.0.0/8}}]}}
  ib0: {{range: 198.51.100.100-199, mtu: auto, routes: [{{to: 203.0.113.0/24, via: 198.51.100.254}}]}}
""")
    file = gateway.directory / "appliance-dnsmasq.conf"

    def told(segment):
        options = options_of(offer_for(gateway, gateway.host(segment), {WANTED: bytes([ROUTER, MTU, ROUTES])}))
        return int.from_bytes(options[MTU]), [*options.get(ROUTER, b"")], [*options[ROUTES]]

    gateway.wait_for(lambda: file.exists() and file.read_text().count("option:mtu") == 2, "the MTUs")
    with dnsmasq(gateway):
        assert told(FABRIC) == (2044, [198, 51, 100, 1], [24, 203, 0, 113, 198, 51, 100, 254, 0, 198, 51, 100, 1])
        assert told(vlan(7)) == (1500, [], [8, 10, 198, 18, 7, 1])
    gateway.ask("SetMtu", target="eth1", mtu="1400")
    gateway.wait_for(lambda: "tag:eth1,option:mtu,1400" in file.read_text(), "the new MTU")
