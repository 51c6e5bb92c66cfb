"""The commands `diagnose`, `doctor` and `selftest`. They gather facts, which pure functions turn into findings."""
