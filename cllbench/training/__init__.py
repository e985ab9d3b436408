"""The one trainer, and selection on concealed labels."""
