"""The text of a formula or a hypothesis, parsed into terms and variables."""
