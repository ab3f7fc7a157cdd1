"""The coordinator's part in `output.validation`: it asks each site for its own scores."""
