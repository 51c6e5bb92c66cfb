"""Basic modules that every other folder may use. Nothing here knows about the config or the gateway."""
