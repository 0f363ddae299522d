"""Plots and tables of stored rows."""
