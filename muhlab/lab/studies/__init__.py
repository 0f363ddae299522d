"""What particular notebooks need, and no command does. Only here may the lab speak of a particular algorithm."""
