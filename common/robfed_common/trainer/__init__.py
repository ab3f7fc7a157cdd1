"""The task `trainer`: the user's own training loop, of which robfed sees only named arrays."""
