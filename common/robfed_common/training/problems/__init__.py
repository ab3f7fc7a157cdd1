"""What is optimised, kept apart from how."""
