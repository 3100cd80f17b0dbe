"""The ops of `ag.nn`. They load on first use."""
