"""What the daemon has given the dataplane to send."""

from scapy.layers.l2 import Ether


def frames(rig, link, layer):
    return [frame for name, raw in list(rig.dataplane.frames) if name == link and layer in (frame := Ether(raw))]
