"""Reading and writing tables, and deciding what their cells mean."""
