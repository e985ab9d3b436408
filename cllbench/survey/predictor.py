"""Pickled classifiers name these classes by this module."""

from cllbench.models.predictor import Layer, Predictor

__all__ = ["Layer", "Predictor"]
