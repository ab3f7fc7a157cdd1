"""The set-up before the first round: one schema from the clients' profiles, and the briefing."""
