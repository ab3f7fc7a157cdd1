"""What every task has: settings, a site's part, a predictor, and the requests of every run."""
