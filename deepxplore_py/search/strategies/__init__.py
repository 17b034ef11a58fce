"""The ways to choose which edits to try."""
