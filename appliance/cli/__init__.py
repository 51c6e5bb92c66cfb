"""applianctl. The daemon does the work, and what is slow to import is imported only where it is needed."""

from appliance.cli.commands import main

__all__ = ["main"]
