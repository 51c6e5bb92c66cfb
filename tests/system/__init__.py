"""Tests the image and the packages as a user gets them. Each test module boots its own machines."""
