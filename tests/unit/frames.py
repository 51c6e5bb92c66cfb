"""What the daemon has given the dataplane to send."""

import functools

from scapy.layers.l2 import Ether

# A test that waits for one frame goes through all the earlier ones at every look.
_parse = functools.lru_cache(1024)(Ether)


def frames(rig, link, layer):
    return [frame for name, raw in list(rig.dataplane.frames) if name == link and layer in (frame := _parse(raw))]
