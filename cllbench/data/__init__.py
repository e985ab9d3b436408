"""From files and names to tables, features and splits."""
