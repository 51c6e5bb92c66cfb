"""Pure functions from what has been seen to what is wrong. appliance.daemon does the seeing."""
