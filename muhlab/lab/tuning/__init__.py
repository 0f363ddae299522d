"""Searching for the fastest policy on a card. See `muhlab manual tuning`."""
