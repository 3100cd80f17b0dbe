"""The functions of `ag.distributed`: collectives on trees of tensors.

The leaves of a tree are concatenated into buckets, with one collective primitive for each bucket, so that
many small tensors cost few messages. runtime/distributed/ talks to MPI. The examples here show a job of one
rank.
"""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from agog.frontend import tree
from agog.frontend.control.matching import as_operand, require_leaf
from agog.frontend.dispatch.op import BAD_INPUT, located, named_op
from agog.frontend.ops.promotion import REALS_ONLY, as_int, as_value, inexact, own_dtype
from agog.frontend.tensor import Array, ArrayLike, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import DType, boolean, i64
from agog.runtime.distributed.job import JOIN_SECONDS, job
from agog.runtime.locations import user_location

BUCKET_BYTES = 4 << 20  # A larger tensor travels alone.
MAX_LABEL = 200

_REDUCTIONS = {
    "sum": ops.all_reduce_sum,
    "mean": ops.all_reduce_mean,
    "max": ops.all_reduce_max,
    "min": ops.all_reduce_min,
}


def init(timeout: float = JOIN_SECONDS) -> None:
    """Join the job that `mpiexec` or `srun` started. With no launcher, the process is a job of one rank.

    Calling it again does nothing, and every other function of `ag.distributed` calls it first.

    Args:
        timeout: How many seconds to wait for the other ranks to join. After that the job is ended.

    Example:
        >>> ag.distributed.init()
    """
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"init: timeout must be a number of seconds, not {timeout!r} (at {user_location()})")
    if not float(timeout) > 0:
        raise ValueError(f"init: timeout must be positive, not {timeout} (at {user_location()})")
    job(float(timeout))


def rank() -> int:
    """The number of this process in the job, from 0.

    Example:
        >>> ag.distributed.rank()  # with no launcher
        0
    """
    return job().rank


def size() -> int:
    """How many ranks the job has.

    Example:
        >>> ag.distributed.size()  # with no launcher
        1
    """
    return job().size


def all_reduce(x: Any, op: Literal["sum", "mean", "max", "min"] = "sum") -> Any:
    """Each tensor in the tree `x`, combined element by element with those of the other ranks.

    Every rank must call it, and all get the same bits.

    Args:
        x: A tensor or a tree of them, with the same structure, dtypes and shapes on every rank.
        op: "sum", "mean", "max" or "min". Dtypes are kept, except that a sum of bools is int64, and a mean of
            integers or bools is the default float.

    Example:
        >>> ag.distributed.all_reduce({"loss": ag.asarray(2.0)}, "mean")  # with one rank
        {'loss': Tensor(2., dtype=float32)}
    """
    if not isinstance(op, str) or op not in _REDUCTIONS:
        raise ValueError(
            f"all_reduce: op is 'sum', 'mean', 'max' or 'min', not {op!r} (at {user_location()})"
        )
    return _on_tree("all_reduce", _all_reduce, x, op)


def all_gather(x: Any) -> Any:
    """Each tensor in the tree `x`, stacked with those of the other ranks along a new first axis.

    Row `r` comes from rank `r`. Every rank must call it, with the same structure, dtypes and shapes.

    Example:
        >>> ag.distributed.all_gather(ag.asarray([1, 2]))  # with one rank
        Tensor([[1, 2]], dtype=int64)
    """
    return _on_tree("all_gather", _all_gather, x)


def broadcast(x: Any, root: int = 0, *, src: int | None = None) -> Any:
    """The tree `x` of one rank, on every rank.

    Args:
        x: A tensor or a tree of them. The other ranks pass one with the same structure, dtypes and shapes.
        root: The rank whose values are sent.
        src: PyTorch's name for `root`.

    Example:
        >>> ag.distributed.broadcast(ag.asarray([1, 2]), root=0)
        Tensor([1, 2], dtype=int64)
    """
    try:
        if src is not None and root not in (0, src):
            raise TypeError("give root or src, not both")
        if not 0 <= (root := as_int(root if src is None else src, "the root")) < size():
            raise ValueError(f"the root must be a rank, from 0 to {size() - 1}, not {root}")
    except BAD_INPUT as error:
        raise located(error, "broadcast") from None
    return _on_tree("broadcast", _broadcast, x, root)


def barrier() -> None:
    """Wait until every rank has called it. In async mode the queue of ops waits, and the caller does not.

    Example:
        >>> ag.distributed.barrier()
    """
    init()
    _barrier()


def _on_tree(name: str, op: Callable[..., Sequence[Tensor]], x: Any, *options: object) -> Any:
    init()
    leaves, structure = tree.flatten(x)
    for leaf in leaves:
        require_leaf(name, "its argument", leaf)
    tensors = [leaf if isinstance(leaf, Array) else as_operand(leaf) for leaf in leaves]
    return tree.unflatten(structure, iter(op(tensors, *options, _label(structure, tensors))))


def _label(structure: tree.Structure, tensors: Sequence[Array]) -> str:
    """A description of the tree, which the ranks compare: different trees could fill equal buckets."""
    text = _outline(structure, iter(tensors))
    if len(text) <= MAX_LABEL:
        return text
    digest = hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
    return f"{text[:MAX_LABEL]}... ({len(tensors)} tensors, digest {digest})"


def _outline(structure: tree.Structure, tensors: Iterator[Array]) -> str:
    if structure is None:
        x = next(tensors)
        return f"{x.dtype}{list(x.shape)}"
    if structure.type is type(None):
        return "None"
    parts = [_outline(child, tensors) for child in structure.children]
    if not issubclass(structure.type, dict):
        return f"({', '.join(parts)})"
    data: Any = structure.data
    return f"{{{', '.join(f'{_key(key)}: {part}' for key, part in zip(data[0], parts, strict=True))}}}"


def _key(key: object) -> str:
    """A dict's key as text that is the same on every rank. An arbitrary `repr` could hold an address."""
    if isinstance(key, tuple):
        return f"({', '.join(map(_key, key))})"
    return repr(key) if isinstance(key, str | bytes | int | float) else type(key).__name__


def _buckets(values: Sequence[Value]) -> list[list[int]]:
    """The indices of the values, in groups of one dtype and of at most `BUCKET_BYTES`, or alone."""
    buckets: list[list[int]] = []
    filling: dict[DType, tuple[list[int], int]] = {}  # each dtype's open bucket, and its bytes
    for number, x in enumerate(values):
        bucket, used = filling.get(x.dtype, ([], 0))
        if not bucket or used + x.type.nbytes > BUCKET_BYTES:
            buckets.append(bucket := [])
            used = 0
        bucket.append(number)
        if x.type.nbytes <= BUCKET_BYTES:
            filling[x.dtype] = bucket, used + x.type.nbytes
    return buckets


def _in_buckets(collective: ops.Collective, values: Sequence[Value], **attrs: Any) -> list[Tensor]:
    """Emit one collective for each bucket, on its values concatenated, and split the results."""
    # An empty tree takes part too, or another rank's tensors would meet this rank's next collective.
    if not values:
        ops.barrier.emit(label=attrs["label"])
    results: dict[int, Value] = {}
    for bucket in _buckets(values):
        if len(bucket) == 1:
            results[bucket[0]] = collective(values[bucket[0]], **attrs)
            continue
        flat = [ops.reshaped(values[at], (values[at].type.size,)) for at in bucket]
        whole, start = collective(ops.concat(*flat, axis=0), **attrs), 0
        ranks = whole.shape[:-1]
        for at, x in zip(bucket, flat, strict=True):
            span = ops.Span(len(ranks), x.type.size)
            part = ops.take_slice(whole, ops.index_constant(start), spans=(span,))
            results[at], start = ops.reshaped(part, ranks + values[at].shape), start + span.size
    return [traced(results[at]) for at in range(len(values))]


def _reduced_dtype(dtype: DType, op: str) -> DType:
    if dtype.is_complex and op in ("max", "min"):
        raise TypeError(REALS_ONLY)
    return inexact(dtype) if op == "mean" else i64 if op == "sum" and dtype is boolean else dtype


@named_op("all_reduce")
def _all_reduce(tensors: Sequence[ArrayLike], op: str, label: str) -> list[Tensor]:
    values = [as_value(x, _reduced_dtype(own_dtype(x), op)) for x in tensors]
    return _in_buckets(_REDUCTIONS[op], values, label=label)


@named_op("all_gather")
def _all_gather(tensors: Sequence[ArrayLike], label: str) -> list[Tensor]:
    return _in_buckets(ops.all_gather, list(map(as_value, tensors)), size=size(), label=label)


@named_op("broadcast")
def _broadcast(tensors: Sequence[ArrayLike], root: int, label: str) -> list[Tensor]:
    return _in_buckets(ops.broadcast_from, list(map(as_value, tensors)), root=root, label=label)


@named_op("barrier")
def _barrier() -> list[Tensor]:
    ops.barrier.emit(label="")
    return []
