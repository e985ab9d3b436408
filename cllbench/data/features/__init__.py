"""From a table, texts or pictures to a model's inputs, and their scaling."""
