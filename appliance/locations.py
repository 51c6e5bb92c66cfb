"""Where things live on the appliance."""

from pathlib import Path

CONFIG_FILE = Path("/etc/appliance/config.yaml")
RUN_DIRECTORY = Path("/run/appliance")
CONTROL_SOCKET = "control.sock"
DATAPLANE_SOCKET = "dataplane.sock"
RUNNING_CONFIG = "running.yaml"
TAKEN_NICS = "nics.json"
SITE_TABLES = "site-tables"
CHECKED_NAT = "checked-nat"
IPV6_FORWARDING = "ipv6-forwarding"
FRR_CONFIG = "appliance-frr.conf"  # It may hold passwords.
DRAINED = "drained"  # beside the config
BANNER = "banner"
DATAPLANE_OPTIONS = "dataplane.env"
FAILED_DATAPLANE_OPTIONS = "dataplane.failed"
# Its members may use the commands that change nothing.
READING_GROUP = "appliance"
