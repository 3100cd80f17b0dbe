"""Analyses that several passes share, such as reachability and the effects of a graph."""
