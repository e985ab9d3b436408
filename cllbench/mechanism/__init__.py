"""The concealing mechanism and its statistics. Nothing here imports torch."""
