"""Measuring the estimation error, and setting each claim against it."""
