"""Fitting a model: by a Brain's epochs, or in closed form. Each way gives a `Fit`."""
