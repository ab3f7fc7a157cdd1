"""A whole federation on one machine, and what only such an experiment can know."""
