"""Kept here, so that a checkout knows its version without being installed."""

VERSION = "0.1.0"
