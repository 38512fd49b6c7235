"""Leaderboards: the rules of ranking, keeping entries up to date, and showing them."""
