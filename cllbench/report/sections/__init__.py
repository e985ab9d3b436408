"""The sections of the report on a `run` study. They read stored results, and train nothing."""
