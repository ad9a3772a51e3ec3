"""Scores for predictions, and the linear model that a run is held against. No JAX."""
