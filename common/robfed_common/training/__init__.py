"""Tasks that train a flat model on gradients: their problems, and what a site computes for them."""
