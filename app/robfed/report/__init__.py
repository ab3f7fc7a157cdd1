"""One offline HTML page that says whether to trust a run, or compares several."""
