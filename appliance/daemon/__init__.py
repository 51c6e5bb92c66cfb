"""The process of applianced, and its control socket."""

from appliance.daemon.process import main

__all__ = ["main"]
