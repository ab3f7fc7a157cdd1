"""What a site computes for a statistical study. The coordinator's half is in `robfed_server`."""
