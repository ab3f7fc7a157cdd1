"""The coordinator's part in differential privacy and secure sums."""
