"""From a YAML file and its overrides to settings."""
