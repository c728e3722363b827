"""Format numbers, and the steps that turn what an earlier release stored into today's form."""
