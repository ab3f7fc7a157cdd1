"""The requests of training.

`model` is y and `proxy` is z. `outer` is x where x is shared, and empty where it is not.
"""
