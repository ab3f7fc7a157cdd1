"""A site's part in training, beyond its answers."""
