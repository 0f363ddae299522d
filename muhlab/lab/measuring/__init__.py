"""Timing, the peers, stored rows, and whether a difference is real."""
