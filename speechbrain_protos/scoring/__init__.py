"""Scores and the parts of an explanation, as numbers."""
