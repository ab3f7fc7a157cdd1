"""The base of all settings, their TOML files, and the code that an operator may name in them."""
