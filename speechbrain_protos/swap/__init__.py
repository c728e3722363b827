"""Add an objective to an existing SpeechBrain recipe, and score the result."""
