"""About one call of an algorithm: its device, input, policy, result and source."""
