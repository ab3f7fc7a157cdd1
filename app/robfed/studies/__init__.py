"""How a study's results are shown: on the report's page, and in the terminal."""
