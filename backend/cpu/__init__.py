"""The CPU target: loops over explicit vectors, cut into tasks for the thread pool."""
