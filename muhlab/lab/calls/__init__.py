"""About one call of an algorithm: its device, input, policy, plan, result and source."""
