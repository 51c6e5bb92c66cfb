"""The control plane of a gateway between Ethernet and IP over InfiniBand."""

VERSION = "0.2.0"
