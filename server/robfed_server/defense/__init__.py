"""What stands between the clients' replies and the model."""
