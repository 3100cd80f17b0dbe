"""The primitives of linear algebra, and the matrix algebra that their derivatives use."""
