"""Runs an InfiniBand fabric of QEMU guests, with the shipped image as its gateway. See docs/lab.md."""
