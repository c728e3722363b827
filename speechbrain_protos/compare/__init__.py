"""Compare objectives over many runs, and test whether their differences are significant."""
