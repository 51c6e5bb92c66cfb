"""Labs with two of something: gateways, or ports."""
