"""Where things live on the appliance."""

from pathlib import Path

CONFIG_FILE = Path("/etc/appliance/config.yaml")
RUN_DIRECTORY = Path("/run/appliance")
CONTROL_SOCKET = "control.sock"
DATAPLANE_SOCKET = "dataplane.sock"
RUNNING_CONFIG = "running.yaml"
TAKEN_NICS = "nics.json"
FRR_CONFIG = "appliance-frr.conf"  # It may hold passwords, so a support bundle leaves it out.
BANNER = "banner"
DATAPLANE_OPTIONS = "dataplane.env"
FAILED_DATAPLANE_OPTIONS = "dataplane.failed"
# Its members may use the commands that change nothing.
READING_GROUP = "appliance"
