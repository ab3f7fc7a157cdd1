"""One run: its loop, its checkpoints, its scores and its folder."""
