"""Runs the stages of `make check`, `make test` and `make test-all` side by side, and times them."""
