"""The coordinator's part in training: an algorithm, behind the defence."""
