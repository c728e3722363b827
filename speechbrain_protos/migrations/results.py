"""The format numbers of what commands write for users to read. Each is still in its first form."""

RESULTS_FORMAT = 1  # results.json
COMPARISON_FORMAT = 1  # comparison.csv and runs.csv
EXPLANATION_FORMAT = 1  # what `explain` writes
EMBEDDINGS_FORMAT = 1  # what `embed` writes
