"""Gathers evidence that traffic passes: that links and routers answer, and that no other host has our addresses."""
