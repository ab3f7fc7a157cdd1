"""The experiments of the two papers. Each module's `reproduce` runs them and returns a page."""
