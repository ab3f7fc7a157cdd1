"""Learning problems: what is optimised, kept apart from how it is optimised."""
