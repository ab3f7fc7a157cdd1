"""Differential privacy and secure sums: the settings, operations and arithmetic of both ends."""
