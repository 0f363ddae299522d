"""Searching for the fastest policy on a card. docs/tuning.md is the manual."""
