"""What `run` and `theory` share: planning a grid, the store of its results, and reading them back."""
