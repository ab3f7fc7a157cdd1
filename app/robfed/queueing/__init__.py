"""A coordinator that stays: its queue of plans, and the calls that reach it from elsewhere."""
