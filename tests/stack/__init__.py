"""Tests the real applianced, the real dataplane and Linux in a network namespace, with simulated hosts around them."""
