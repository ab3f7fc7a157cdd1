"""How the sites' own scores are shown: on the report's page, and in the terminal."""
