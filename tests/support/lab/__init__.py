"""What the tests that run in the lab share."""
