"""Tests redundancy, in labs that have two gateways or two ports on each side."""
