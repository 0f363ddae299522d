"""The functions that return rows as a DataFrame: measured now, or found in files."""
