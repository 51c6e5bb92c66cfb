"""The limits of the dataplane. A test checks that they equal the ones in its C headers."""

MAX_WORKERS = 64
MAX_LINKS = 512  # Bridges count as links here.
MAX_MEMBERS = 32  # of one bridge
MAX_VRFS = 256  # besides the default one
MAX_PORTS = 8  # of one link
MAX_ROUTER_ADDRESSES = 32  # of one link
SHARE_COUNT = 12  # The hosts of a balanced address are dealt into this many shares.
MAX_ROUTES = 200_000  # for IPv4 and for IPv6 each
MAX_MULTIPATH = 64  # next hops of one route
MAX_NEIGHBOURS = 65536
MAX_PEERS = 16384
MAX_CONNECTIONS = 4096  # in each direction
MAX_OFFLOADED_FLOWS = 1_000_000
MAX_PUNT_FILTERS = 32
MAX_PUNT_PREFIXES = 64  # in one list of a punt filter
MIN_DATAGRAM_RECEIVES, MAX_DATAGRAM_RECEIVES = 512, 16384  # in a worker's UD receive ring
SPARE_RING_DIVISOR = 8  # A worker that gets none of a port's hosts has a ring that is this many times smaller.

MAX_ETHERNET_MTU = 9216
MAX_DATAGRAM_MTU = 4092
MAX_CONNECTED_MTU = 65520
