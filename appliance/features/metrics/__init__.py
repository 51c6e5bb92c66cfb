"""Metrics for Prometheus: `metrics`."""
