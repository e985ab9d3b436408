"""The result store, and the way from a config to cells, jobs and executors."""
