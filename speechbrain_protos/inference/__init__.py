"""Using a trained model: prediction, explanation and export."""
