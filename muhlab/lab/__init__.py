"""Workloads, references, measuring, plots and reports: what the notebooks and commands share."""
