"""A site's limits in a statistical study."""
