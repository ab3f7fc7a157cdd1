"""The defences, which stand between the clients' replies and the model."""
