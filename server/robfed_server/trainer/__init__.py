"""The coordinator of a run whose sites train with the user's own loop."""
