"""What more than one level of test uses."""
