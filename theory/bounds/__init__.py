"""The bounds on the estimation error, and those that plug-ins register."""
