"""The public API: one function for each command."""
