"""From hyperparameters to a finished run. Start reading at `recipe`."""
