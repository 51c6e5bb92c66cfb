"""The control plane's benchmark: python3 -m tests.bench.control"""
