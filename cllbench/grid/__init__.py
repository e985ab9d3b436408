"""`cllbench run`: the way from a config to cells, jobs and executors."""
