"""Turn a YAML file and its overrides into settings."""
