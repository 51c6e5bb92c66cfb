"""Parses the frames that the daemon has asked the dataplane to send."""

import functools

from scapy.layers.l2 import Ether

# Parsing is cached, because a test that waits for a frame goes through all the earlier ones each time it polls.
_parse = functools.lru_cache(1024)(Ether)


def frames(rig, link, layer):
    return [frame for name, raw in list(rig.dataplane.frames) if name == link and layer in (frame := _parse(raw))]
