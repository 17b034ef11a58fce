"""The text and pages of every command."""
