"""The speed targets, and the benchmark that holds the default policies to them."""
