"""Write results as HTML pages, plots, tables and a model card."""
