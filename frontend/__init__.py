"""What users call. The public names are those that `agog` re-exports; these modules are private."""

from agog.frontend.dispatch import operators

operators.connect()

VERSION = "0.1.0"
