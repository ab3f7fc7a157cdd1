"""Boosted trees: their settings, the forest, and the sums that a site computes."""
