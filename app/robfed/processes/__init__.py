"""Worker processes: for the clients of a local run, and for the runs of a sweep."""
