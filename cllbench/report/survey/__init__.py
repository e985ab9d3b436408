"""A survey's results as sentences, tables and figures, for the terminal and the client's page alike."""
