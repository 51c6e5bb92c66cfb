"""Runs the appliance image: its first boot, console, installation and upgrades. None of this needs applianced."""
