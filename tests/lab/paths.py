"""Names the paths of the lab's sources and of the files that are built for it."""

import os
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CHECKOUT = SOURCES.parents[1]
DEFAULT_CONFIG = SOURCES / "gateway.yaml"
GUEST_TOOLS = SOURCES / "guest"

IMAGE = CHECKOUT / "build/appliance.raw"
BUILT = CHECKOUT / "build/lab"
PAIR_CONFIGS = CHECKOUT / "configs/pair-first.yaml", CHECKOUT / "configs/pair-second.yaml"


def lab_directory(name: str) -> Path:
    """Returns the directory for the state of a test's lab. Two labs can run at once if each has its own."""
    return Path(os.environ.get("LAB_DIR", BUILT / name)).absolute()
