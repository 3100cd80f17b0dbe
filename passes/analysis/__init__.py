"""Analyses that several passes share: activity, reachability, effects, integer ranges and distances, loop
dependence, and the liveness of Variables."""
