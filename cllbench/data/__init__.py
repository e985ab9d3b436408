"""Sources of data, and the splits of one cell."""
