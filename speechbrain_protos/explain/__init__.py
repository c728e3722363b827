"""Why a model gave its answer, and what would change it."""
