"""The coordinator's part in boosted trees: bins, splits, leaves, and their defence."""
