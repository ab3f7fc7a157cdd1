"""A client: its rows, its answers, its private state, and the attacks that can replace them."""
