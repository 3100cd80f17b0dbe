"""Makes a traced function raise one of Python's exceptions when it runs, if a flag is true."""

from __future__ import annotations

from agog.frontend.staging.captures.notes import note_error
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import location_of, value_of
from agog.ir import errors, ops
from agog.ir.dtypes import i64
from agog.ir.graph import cursor


def raise_if(flag: Tensor | bool, cls: type[BaseException], message: str, name: str = "raise") -> None:
    """Emit a check that raises `cls(message)`. `name` is the op's, for messages and profiles."""
    if flag is False:
        return
    note_error(name, cls)
    cursor.location = location_of(name)
    fails = ops.index_constant(1) if flag is True else ops.convert(value_of(flag), dtype=i64)
    ops.check_index(fails, size=1, wraps=False, message=message, raises=errors.name_for(cls))
