"""From what the user names to models that are ready for their data."""
