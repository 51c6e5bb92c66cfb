"""Silences a shared netdev, which is the kernel's interface of a NIC that the dataplane also uses.

The netdev has the same MAC as the twin, so Linux must never send from it.
"""

import errno

from pyroute2 import NetlinkError

from appliance.core.limits import MAX_ETHERNET_MTU
from appliance.core.programs import run
from appliance.hardware.nic_survey import Nic
from appliance.linux import sysctl
from appliance.linux.kernel import Netlink
from appliance.policy.binding import Binding

_IFF_NOARP, _IFF_PROMISC = 0x80, 0x100
# These features are turned off. The dataplane would have to split merged frames again, and not every kind of merging
# tells it how.
_MERGING = ("rx-gro", "rx-lro", "rx-gro-hw")


def silence(netlink: Netlink, nic: Nic, name: str, index: int) -> None:
    if name != nic.shared_netdev_name:
        netlink.link("set", index=index, state="down")
        netlink.link("set", index=index, ifname=nic.shared_netdev_name)
    sysctl.ignore_ip(nic.shared_netdev_name)
    netlink.flush_addr(index=index)
    netlink.link("set", index=index, flags=_IFF_NOARP, change=_IFF_NOARP)
    if nic.binding == Binding.AF_PACKET:
        _widen(netlink, index)
        run(
            "ethtool",
            "--features",
            nic.shared_netdev_name,
            *(word for feature in _MERGING for word in (feature, "off")),
        )
    netlink.link("set", index=index, state="up")


def _widen(netlink: Netlink, index: int) -> None:
    """Raises the MTU as far as it goes, so that a later change of the link's MTU never restarts the port."""
    [interface] = netlink.link("get", index=index)
    most = min(interface.get_attr("IFLA_MAX_MTU") or MAX_ETHERNET_MTU, MAX_ETHERNET_MTU)
    try:
        netlink.link("set", index=index, mtu=most)
    except NetlinkError as error:
        if error.code != errno.EINVAL:  # Some drivers report a higher limit than their older chips support.
            raise


def restore(netlink: Netlink, nic: Nic, name: str, index: int) -> None:
    netlink.link("set", index=index, state="down")
    netlink.link("set", index=index, flags=0, change=_IFF_NOARP | _IFF_PROMISC)
    if nic.mtu:
        netlink.link("set", index=index, mtu=nic.mtu)
    if nic.binding == Binding.AF_PACKET:
        run("ethtool", "--features", name, "rx-gro", "on")
    sysctl.accept_ip(name)
    if nic.netdev and not netlink.link_lookup(ifname=nic.netdev):
        netlink.link("set", index=index, ifname=nic.netdev)
