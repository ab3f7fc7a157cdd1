"""A site that trains with the user's own loop."""
