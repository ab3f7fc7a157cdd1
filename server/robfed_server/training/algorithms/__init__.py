"""The methods. A new one is a file here, its settings, and a line in `catalogue.ALGORITHMS`."""
