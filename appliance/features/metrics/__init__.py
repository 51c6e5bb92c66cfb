"""This feature serves metrics to Prometheus. Its config section is `metrics`."""
