"""Tests the shipped image in the lab, against stock Linux hosts and OpenSM."""
