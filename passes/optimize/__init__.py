"""Passes that rewrite a graph within the `ag` dialect, before it is lowered to loop nests."""
