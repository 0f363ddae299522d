"""What a notebook displays: plots, tables, comparisons, plans, diagrams and answers."""
