"""Scores, explanations, plots and pages, from embeddings and logits."""
