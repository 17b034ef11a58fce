"""Differential testing of neural networks."""
