"""What every call shares: its arrays, its policy, its builds and its warm repeats."""
