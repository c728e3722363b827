"""A trained model: its network, its folder, prediction, explanation and export."""
