"""Analyses that several passes share: activity, reachability, effects, and the liveness of Variables."""
