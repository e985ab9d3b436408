"""The estimators: a few objectives, and one short definition a method in `registry`."""
