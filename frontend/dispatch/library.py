"""The functions that tensors and the dispatcher call, but cannot import.

Ops are written in terms of tensors and the dispatcher. Yet `x.sum()` calls an op, and the dispatcher needs
`asarray` for an operand that is a list. So the lower layers declare here what they need, and `operators.py`
supplies it.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from agog.frontend.tensor import Array, Tensor


class Library:
    """Every attribute is set once, when agog is imported."""

    all: Callable[..., Tensor]
    any: Callable[..., Tensor]
    argmax: Callable[..., Tensor]
    argmin: Callable[..., Tensor]
    argpartition: Callable[..., Tensor]
    argsort: Callable[..., Tensor]
    asarray: Callable[..., Tensor]
    astype: Callable[..., Tensor]
    clip: Callable[..., Tensor]
    combined: Callable[..., Tensor]
    conj: Callable[..., Tensor]
    copy: Callable[..., Tensor]
    cumprod: Callable[..., Tensor]
    cumsum: Callable[..., Tensor]
    diagonal: Callable[..., Tensor]
    dot: Callable[..., Tensor]
    floor_divide: Callable[..., Tensor]
    identity: Callable[..., Tensor]
    imag: Callable[..., Tensor]
    matrix_transpose: Callable[..., Tensor]
    max: Callable[..., Tensor]
    mean: Callable[..., Tensor]
    min: Callable[..., Tensor]
    nonzero: Callable[..., tuple[Tensor, ...]]
    permute_dims: Callable[..., Tensor]
    prod: Callable[..., Tensor]
    ravel: Callable[..., Tensor]
    real: Callable[..., Tensor]
    remainder: Callable[..., Tensor]
    repeat: Callable[..., Tensor]
    reshape: Callable[..., Tensor]
    round: Callable[..., Tensor]
    searchsorted: Callable[..., Tensor]
    squeeze: Callable[..., Tensor]
    std: Callable[..., Tensor]
    sum: Callable[..., Tensor]
    swapaxes: Callable[..., Tensor]
    take: Callable[..., Tensor]
    to_device: Callable[..., Tensor]
    trace: Callable[..., Tensor]
    updated: Callable[..., Tensor]
    var: Callable[..., Tensor]
    write_out: Callable[..., Tensor]

    operator: Callable[[str], Any]  # returns the op for one of Python's operators, given the op's name
    set_item: Callable[..., None]
    check_in_place: Callable[[Any], None]
    extents: Callable[[], Any]  # returns the module `frontend.ops.extents.rules`, which loads on first use
    ndarrays: Callable[[], Any]  # returns the package `frontend.ndarrays`, which loads on first use
    converter: Callable[[], Any]  # makes a `Converter`, whose module loads on first use
    reserving_keys: Callable[[Callable[[], Array]], Array]  # see `ops.reserved_keys`
    allow_read: Callable[[Array, str], None]
    convert: Callable[..., np.ndarray[Any, Any]]
    namespace_for: Callable[[str | None], ModuleType]
    interchange: Callable[[], Any]  # returns the module `frontend.interchange`, which loads on first use


library = Library()
