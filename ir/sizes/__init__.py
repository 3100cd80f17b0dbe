"""Symbolic sizes: ints that stand for the sizes of a call, so that one trace and one plan serve many.

`symbols.py` defines `Size`. `choices.py` has a `minimum`, a `select` and comparisons that add no guard.
`substitution.py` replaces symbols by numbers or by other sizes.
"""

from agog.ir.sizes.choices import (
    at_most,
    equal,
    example_of,
    less,
    maximum,
    minimum,
    negated,
    same_shape,
    scaled,
    select,
)
from agog.ir.sizes.symbols import Size, Symbols, is_size

__all__ = [
    "Size",
    "Symbols",
    "at_most",
    "equal",
    "example_of",
    "is_size",
    "less",
    "maximum",
    "minimum",
    "negated",
    "same_shape",
    "scaled",
    "select",
]
