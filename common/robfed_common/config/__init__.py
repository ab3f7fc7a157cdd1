"""Settings. Each choice is its own class, so a wrong combination cannot be written."""
