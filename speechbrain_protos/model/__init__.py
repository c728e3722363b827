"""The network, its heads and objectives, and the folder that a trained one is kept in."""
