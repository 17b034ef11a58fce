"""Defaults that both the Python API and `--help` show. This module imports nothing."""

THRESHOLD = 0.5
"""The scaled value that a neuron must pass to be covered."""
