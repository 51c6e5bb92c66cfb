"""What every other folder may use. Nothing here knows the config or the gateway."""
