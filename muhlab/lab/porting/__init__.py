"""The audit and the export of muh's headers."""
