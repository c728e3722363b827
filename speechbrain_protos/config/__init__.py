"""From a YAML file and flags to the one whole file that a run loads."""
