"""Where the lab finds its parts."""

from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CHECKOUT = SOURCES.parents[1]
DEFAULT_CONFIG = SOURCES / "gateway.yaml"
GUEST_TOOLS = SOURCES / "guest"

IMAGE = CHECKOUT / "build/appliance.raw"
BUILT = CHECKOUT / "build/lab"
PAIR_CONFIGS = CHECKOUT / "configs/pair-first.yaml", CHECKOUT / "configs/pair-second.yaml"
