"""How a trainer's run is shown."""
