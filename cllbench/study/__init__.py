"""What `run`, `theory` and `bounds` share: planning a grid, the store of its results, and reading them."""
