"""`fold_in`, which derives one key from another."""

from __future__ import annotations

from agog.frontend.dispatch.op import op
from agog.frontend.ops.promotion import as_tensor, as_value, own_dtype, shape_of
from agog.frontend.ops.random import FOLD, random_bits, take_key
from agog.frontend.tensor import ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import ops
from agog.ir.dtypes import u64


@op
def fold_in(key: ArrayLike, n: ArrayLike) -> Tensor:
    """A new key for each integer `n`, such as the number of a step or of a worker. `n` may be traced.

    These keys are independent of one another, of those from `split`, and of draws with `key`.

    Example:
        >>> key = ag.random.key(0)
        >>> ag.random.fold_in(key, 1) == ag.random.fold_in(key, 2)
        Tensor(False, dtype=bool)
    """
    if not own_dtype(n).is_integer or shape_of(n):
        raise TypeError(f"`n` is one integer, not {own_dtype(n)} of shape {shape_of(n)}")
    wrapped = as_value(n % 2**64 if type(n) is int else as_tensor(n), u64)
    # `n` may be any counter, so it is hashed under a key that nothing else uses.
    return traced(ops.threefry(as_value(random_bits(take_key(key, False), (), FOLD)), wrapped))
