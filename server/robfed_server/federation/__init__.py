"""The path of a reply: selection, exchange, validation, inspection, combination."""
