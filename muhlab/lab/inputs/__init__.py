"""Where the arrays of a measurement come from: seeded generators, and the user's files."""
