"""What users call. The public names are those that `agog` re-exports; these modules are private."""

# Tensors come first, since ops are written in terms of them; then their operators are tied to the ops.
from agog.frontend import tensor as tensor

# isort: split
from agog.frontend.dispatch import operators

operators.connect()

VERSION = "0.1.0"
