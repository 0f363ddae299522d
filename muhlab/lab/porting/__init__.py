"""Whether a user's own kernels survive the port to 64 lanes."""
