"""The `agog` command."""
