"""What a notebook displays: plots, tables, comparisons, diagrams and answers."""
