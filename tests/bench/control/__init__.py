"""Benchmarks the control plane. Run it as `python3 -m tests.bench.control`."""
