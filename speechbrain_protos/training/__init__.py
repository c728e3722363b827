"""From hyperparameters to a finished run. `settings` lists them, and `run` is the way."""
