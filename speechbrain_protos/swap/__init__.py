"""An objective in someone else's SpeechBrain recipe, and how that recipe then scores."""
