"""applianced: the process, and the control socket on which it serves."""

from appliance.daemon.process import main

__all__ = ["main"]
