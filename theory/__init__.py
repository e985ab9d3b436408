"""Checks of the theory of learning from concealed labels."""
