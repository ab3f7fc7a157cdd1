"""The report that a site gets of a run: the pooled results, and no figure of a single site."""
