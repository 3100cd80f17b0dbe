"""Records what ran and for how long, and reports it."""
