"""Tensor contractions: `einsum` and `tensordot`.

Both label the axes of their operands, and contract two operands at a time, in a greedy order. Each pair
becomes one `matmul` between transposes and reshapes, or else an elementwise product and a sum.
"""

from __future__ import annotations

import collections
import itertools
import math
import string
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, cast

from agog.frontend.dispatch.op import BAD_INPUT, located, named_op, op, write_out
from agog.frontend.ops.promotion import as_axes, as_int, as_items, as_value, common_dtype
from agog.frontend.ops.shapes.joining import in_one_dtype
from agog.frontend.tensor import ArrayLike, Out, Tensor
from agog.frontend.tracing import traced
from agog.ir import Value, ops
from agog.ir.dtypes import boolean, i64

_LETTERS = string.ascii_uppercase + string.ascii_lowercase

Labels = Sequence[Hashable]  # one for each axis: a letter, or within an ellipsis a negative index


class _Term(NamedTuple):
    """An operand or an intermediate result, with a label for each axis."""

    value: Value
    labels: Labels

    def sizes(self, labels: Labels) -> tuple[int, ...]:
        return tuple([self.value.shape[self.labels.index(label)] for label in labels])

    def arranged(self, *groups: Labels) -> Value:
        """The value with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        shape = tuple([math.prod(self.sizes(group)) for group in groups])
        return ops.reshaped(ops.transposed(self.value, order), shape)

    def spread(self, sizes: dict[Hashable, int]) -> Value:
        """The value, broadcast to these labels."""
        value = self.arranged(*([label] if label in self.labels else [] for label in sizes))
        return ops.stretched(value, tuple(sizes.values()))

    def summed(self, kept: Collection[Hashable]) -> _Term:
        axes = tuple([axis for axis, label in enumerate(self.labels) if label not in kept])
        value = ops.reduce_sum(self.value, axes=axes) if axes else self.value
        return _Term(value, [label for label in self.labels if label in kept])

    def diagonal(self) -> _Term:
        """The term with each repeated label merged into one axis, by taking the diagonal, as in "ii->i"."""
        distinct = list(dict.fromkeys(self.labels))
        if len(distinct) == len(self.labels):
            return self
        indices = (ops.positions(self.sizes(distinct), distinct.index(label)) for label in self.labels)
        return _Term(ops.gather(self.value, *indices), distinct)


def _contract_pair(a: _Term, b: _Term, kept: Collection[Hashable]) -> _Term:
    """Contract two terms, summing over their shared labels that are not `kept`.

    A label that only one of them has must be among the `kept`.
    """
    shared = [label for label in a.labels if label in b.labels]
    batch, summed_over = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    if not summed_over or not (rows or columns):
        sizes = {label: size for x in (a, b) for label, size in zip(x.labels, x.value.shape, strict=True)}
        return _Term(a.spread(sizes) * b.spread(sizes), list(sizes)).summed(kept)
    leading = [[label] for label in batch]
    value = ops.matmul(a.arranged(*leading, rows, summed_over), b.arranged(*leading, summed_over, columns))
    return _Term(ops.reshaped(value, a.sizes(batch + rows) + b.sizes(columns)), batch + rows + columns)


def _contract(terms: list[_Term], output: Labels) -> Tensor:
    """Contract all the terms into a tensor with the `output` labels.

    Each step prefers a pair that shares a label, then the pair whose result frees the most elements, and then
    the one that takes the least work.
    """
    dtype = terms[0].value.dtype
    sizes = {label: size for x in terms for label, size in zip(x.labels, x.value.shape, strict=True)}

    def needed(*without: int) -> set[Hashable]:
        return {*output, *(label for at, x in enumerate(terms) if at not in without for label in x.labels)}

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(terms[at].labels) for at in pair)
        result, first, second, work = (
            math.prod(map(sizes.__getitem__, labels)) for labels in ((a | b) & needed(*pair), a, b, a | b)
        )
        return a.isdisjoint(b), result - first - second, work

    # float16 and bfloat16 must be rounded only once, so they are upcast unless there is just one contraction.
    is_lone = len(terms) == 2 and all(needed(at).issuperset(x.labels) for at, x in enumerate(terms))
    working = i64 if dtype is boolean else dtype if is_lone else dtype.wide
    terms = [
        _Term(as_value(traced(x.value), working), x.labels).summed(needed(at)) for at, x in enumerate(terms)
    ]
    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms[first] = _contract_pair(terms[first], terms[second], needed(first, second))
        del terms[second]
    return traced(as_value(traced(terms[0].arranged(*([label] for label in output))), dtype))


def _labels(text: str, spanned: int) -> list[Hashable]:
    """The labels of one operand's subscripts, or the output's. An ellipsis stands for `spanned` axes."""
    before, dots, after = text.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"the subscripts {text!r} must be letters, with at most one '...'")
    return [*before, *range(-spanned if dots else 0, 0), *after]


def _term(text: str, x: Tensor) -> _Term:
    labels = _labels(text, x.ndim - len(text.replace("...", "")))
    if len(labels) != x.ndim:
        raise ValueError(f"the subscripts {text!r} do not fit the shape {x.shape}")
    term = _Term(as_value(x), labels)
    if term.sizes(labels) != x.shape:
        raise ValueError(f"in {text!r} one letter stands for axes of different sizes: {x.shape}")
    return term.diagonal()


def _broadcast(terms: list[_Term]) -> list[_Term]:
    """Broadcast the terms, by dropping each axis of size 1 whose label has another size elsewhere."""
    sizes: dict[Hashable, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            if size != 1 and sizes.setdefault(label, size) != size:
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"the subscript {name!r} has the sizes {sizes[label]} and {size}")
    kept = [[x for x in term.labels if term.sizes([x]) == (sizes.get(x, 1),)] for term in terms]
    return [
        _Term(ops.reshaped(term.value, term.sizes(labels)), labels)
        for term, labels in zip(terms, kept, strict=True)
    ]


@named_op("einsum")
def _einsum(operands: Sequence[ArrayLike], subscripts: str) -> Tensor:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    tensors, texts = in_one_dtype(operands), given.split(",")
    if len(texts) != len(tensors):
        raise ValueError(f"{subscripts!r} is for {len(texts)} operands, not {len(tensors)}")
    terms = _broadcast(list(map(_term, texts, tensors)))
    known = {label for term in terms for label in term.labels}
    spanned = sum(isinstance(label, int) for label in known)
    if not arrow:
        counts = collections.Counter(given)
        wanted = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    output = _labels(wanted, spanned)
    if spanned and "..." not in wanted:
        raise ValueError(
            f"the output of {subscripts!r} needs a '...' for the axes that the operands have there"
        )
    if len(set(output)) != len(output) or not known.issuperset(output):
        raise ValueError(
            f"each letter of the output of {subscripts!r} must occur once, and in an operand too"
        )
    return _contract(terms, output)


def _as_letters(labels: Any) -> str:
    """Subscripts that were given as a list of ints, as letters."""
    if any(x is not ... and not 0 <= as_int(x, "a subscript") < len(_LETTERS) for x in labels):
        raise ValueError(f"a subscript must be from 0 to {len(_LETTERS) - 1}, unlike in {labels}")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def einsum(subscripts: Any, /, *operands: Any, out: Out = None, optimize: object = True) -> Tensor:
    """A sum of products in Einstein's notation, as in NumPy.

    Args:
        subscripts: A letter for each axis of each operand, and optionally "->" and the letters of the result,
            as in "ij,jk->ik". Letters that the result lacks are summed over, and "..." stands for axes that
            broadcast. NumPy's other form works too, in which a list of ints follows each operand.
        *operands: The tensors.
        out: A tensor or a Variable to which the result is written.
        optimize: Ignored. Operands are always contracted two at a time, in a greedy order that keeps the
            intermediate results small.

    Example:
        >>> a = ag.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> ag.einsum("ij,j->i", a, [1.0, 1.0])
        Tensor([3., 7.], dtype=float32)
        >>> ag.einsum("ii", a)  # the trace
        Tensor(5., dtype=float32)
    """
    if not isinstance(subscripts, str):  # Each operand is followed by a list of ints.
        items = [subscripts, *operands]
        try:
            if not operands or not all(isinstance(x, list | tuple) for x in items[1::2]):
                raise TypeError("the first argument must be the subscripts, such as 'ij,jk->ik'")
            output = "->" + _as_letters(items.pop()) if len(items) % 2 else ""
            subscripts, operands = ",".join(map(_as_letters, items[1::2])) + output, tuple(items[::2])
        except BAD_INPUT as error:
            raise located(error, "einsum") from None
    result = _einsum(operands, subscripts)
    return result if out is None else cast(Tensor, write_out(result, out, "einsum"))


@op
def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """The sum of products over pairs of axes, as in NumPy.

    Args:
        x1: The first tensor.
        x2: The second tensor.
        axes: A number `n`, to pair the last `n` axes of `x1` with the first `n` of `x2`. Or two lists of
            axes, one for each tensor.

    Returns:
        A tensor with the unpaired axes of `x1`, and then those of `x2`.

    Example:
        >>> ag.tensordot(ag.ones((2, 3)), ag.ones((3, 4)), axes=1).shape
        (2, 4)
    """
    a, b = (as_value(x, common_dtype(x1, x2)) for x in (x1, x2))
    if not isinstance(axes, Sequence):
        if not 0 <= (count := as_int(axes, "axes")) <= min(len(a.shape), len(b.shape)):
            raise ValueError(f"cannot sum over {count} axes of the shapes {a.shape} and {b.shape}")
        axes = tuple(range(-count, 0)), tuple(range(count))
    if len(axes) != 2:
        raise ValueError(f"axes must be a number or two lists of axes, not {axes}")
    left, right = (as_axes(as_items(own), len(x.shape)) for own, x in zip(axes, (a, b), strict=True))
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError(f"the axes {left} of {a.shape} and {right} of {b.shape} differ in size")
    first, partners = list(range(len(a.shape))), dict(zip(right, left, strict=True))
    second = [partners.get(axis, len(first) + axis) for axis in range(len(b.shape))]
    return _contract([_Term(a, first), _Term(b, second)], [x for x in first + second if x not in left])
