"""Keeps pickles independent of the layout of the source: new ones hold public names, and old ones open."""
