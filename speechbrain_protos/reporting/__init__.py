"""Pages, plots, tables and the model card: results in, files out."""
