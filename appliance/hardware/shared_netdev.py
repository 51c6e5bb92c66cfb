"""The kernel's interface of a NIC that the dataplane shares with it. It has the twin's MAC, so must never speak."""

import errno

from pyroute2 import NetlinkError

from appliance.core.limits import MAX_ETHERNET_MTU
from appliance.core.programs import run
from appliance.hardware.nic_survey import Nic
from appliance.linux import sysctl
from appliance.linux.kernel import Netlink
from appliance.policy.binding import Binding

_IFF_NOARP, _IFF_PROMISC = 0x80, 0x100
# The dataplane would only have to take merged frames apart again, and not every kind says how.
_MERGING = ("rx-gro", "rx-lro", "rx-gro-hw")


def mute(netlink: Netlink, nic: Nic, name: str, index: int) -> None:
    if name != nic.muted_name:
        netlink.link("set", index=index, state="down")
        netlink.link("set", index=index, ifname=nic.muted_name)
    sysctl.ignore_ip(nic.muted_name)
    netlink.flush_addr(index=index)
    netlink.link("set", index=index, flags=_IFF_NOARP, change=_IFF_NOARP)
    if nic.binding == Binding.AF_PACKET:
        _widen(netlink, index)
        run("ethtool", "--features", nic.muted_name, *(word for feature in _MERGING for word in (feature, "off")))
    netlink.link("set", index=index, state="up")


def _widen(netlink: Netlink, index: int) -> None:
    """As far as it goes, so that a change of the link's MTU never restarts the port."""
    [interface] = netlink.link("get", index=index)
    most = min(interface.get_attr("IFLA_MAX_MTU") or MAX_ETHERNET_MTU, MAX_ETHERNET_MTU)
    try:
        netlink.link("set", index=index, mtu=most)
    except NetlinkError as error:
        if error.code != errno.EINVAL:  # Some drivers promise more than their older chips can do.
            raise


def unmute(netlink: Netlink, nic: Nic, name: str, index: int) -> None:
    netlink.link("set", index=index, state="down")
    netlink.link("set", index=index, flags=0, change=_IFF_NOARP | _IFF_PROMISC)
    if nic.mtu:
        netlink.link("set", index=index, mtu=nic.mtu)
    if nic.binding == Binding.AF_PACKET:
        run("ethtool", "--features", name, "rx-gro", "on")
    sysctl.accept_ip(name)
    if nic.netdev and not netlink.link_lookup(ifname=nic.netdev):
        netlink.link("set", index=index, ifname=nic.netdev)
