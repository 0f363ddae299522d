"""A folder for each algorithm, with its call, its CUDA source and its record. include/ has what they share."""
