"""Compute scores, and the numbers behind an explanation."""
