"""The ops of `ag.linalg`. They load on first use."""
