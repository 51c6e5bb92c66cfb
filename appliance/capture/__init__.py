"""Looking at packets in the dataplane, for `applianctl trace` and `capture`."""
