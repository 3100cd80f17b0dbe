"""A graph as nodes and edges, for the viewer, Graphviz and networkx."""
