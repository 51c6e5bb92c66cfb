"""The image's own life: first boot, management, installing, and upgrades. None of it needs applianced."""
