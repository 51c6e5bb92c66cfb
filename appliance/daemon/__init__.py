"""applianced: the shell that joins the config, the policy, the fabric, Linux and the dataplane."""

from appliance.daemon.process import main

__all__ = ["main"]
