"""Runs work at once or from a queue: executors, futures and cancellation."""
