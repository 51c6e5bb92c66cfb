"""The command applianctl. applianced does most of the work. Slow imports are delayed, so that it starts quickly."""

from appliance.cli.commands import main

__all__ = ["main"]
