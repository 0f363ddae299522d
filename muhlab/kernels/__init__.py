"""One .py (checks, launch) beside one .cu for each algorithm."""
