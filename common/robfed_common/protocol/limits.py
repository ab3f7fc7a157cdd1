"""Limits on the work that a coordinator may ask of a client."""

MAX_MODEL_SIZE = 50_000_000
MAX_CG_ITERATIONS = MAX_LOCAL_STEPS = 1000  # in one request
MAX_PRIVATE_STEPS = 100_000
