"""Labelled data sets, by name or by path, and their splits."""
