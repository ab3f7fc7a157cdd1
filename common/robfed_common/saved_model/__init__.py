"""The files in which the coordinator and the sites keep a finished model."""
