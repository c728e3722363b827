"""Named factors: measuring them, and coding them for the prototypes."""
