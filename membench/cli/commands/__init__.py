"""One module for each command, which it calls `command`."""
