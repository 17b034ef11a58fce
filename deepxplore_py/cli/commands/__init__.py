"""One module for each command. Each defines `command`, and imports the API only when run."""
