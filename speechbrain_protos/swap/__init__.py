"""Adding the prototype term to someone else's SpeechBrain recipe."""
