"""Programs that are timed against each other. Each has processes of its own, and takes turns."""
