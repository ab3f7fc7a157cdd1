"""A whole configuration, as its TOML file describes an experiment or a deployment."""
