"""Boosted trees in the report, and in experiments."""
