"""This package reads packets and traces from the dataplane, for `applianctl capture` and `applianctl trace`."""
