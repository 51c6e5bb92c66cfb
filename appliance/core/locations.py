"""The paths of the appliance's files and sockets."""

from pathlib import Path

CONFIG_FILE = Path("/etc/appliance/config.yaml")
RUN_DIRECTORY = Path("/run/appliance")
CONTROL_SOCKET = "control.sock"
DATAPLANE_SOCKET = "dataplane.sock"
RUNNING_CONFIG = "running.yaml"
TAKEN_NICS = "nics.json"
BANNER = "banner"
DATAPLANE_OPTIONS = "dataplane.env"
FAILED_DATAPLANE_OPTIONS = "dataplane.failed"
# Sessions go to the partners through this WireGuard interface. Their relay uses this port, which only root can bind.
SESSIONS_INTERFACE = "wg-sessions"
SESSIONS_PORT = 947
# The members of this Unix group may run the commands that change nothing.
READING_GROUP = "appliance"
# The server of the HTTPS API runs as this user, and so may call on behalf of its clients.
API_USER = "appliance-api"
