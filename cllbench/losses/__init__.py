"""Losses: pure functions of tensors. Inside the package, classes lie on axis -2 and rows on axis -1."""
