"""The renderer that every report shares, and the assembly of a study's report."""
