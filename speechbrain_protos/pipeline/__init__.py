"""From clips to a fit, and from a fit to files. Only this package joins the core and the extras."""
