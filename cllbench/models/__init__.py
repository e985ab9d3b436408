"""Architectures, and stacks that hold many trials of one as a single batched model."""
