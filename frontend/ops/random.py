"""The generator, the basic ops of `ag.random`, and `dropout`. `frontend/science/sampling/` has the other ops.

Each element of a draw is the Threefry hash of a key and the element's flat index. So a draw is the same
eagerly and staged, and for any number of threads.

A key is a uint64 scalar. The global stream is a Variable that holds the next key, and a draw from it adds 1.
Each public function is a thin wrapper that passes either the stream or the caller's key to an op, so that the
op sees the stream as an operand.
"""

from __future__ import annotations

import functools
import math
import os
from typing import Any

import numpy as np

from agog.backend.system.process import at_fork
from agog.frontend.conversion import as_dtype, copy_of
from agog.frontend.dispatch.op import located, named_op, op
from agog.frontend.dispatch.weak import Weak, fits, is_int
from agog.frontend.ops.creation import ShapeLike, asarray
from agog.frontend.ops.dtypes import finfo
from agog.frontend.ops.math.comparisons import greater, greater_equal, less_equal
from agog.frontend.ops.math.elementwise import minimum, same_value, sqrt, where
from agog.frontend.ops.math.reductions import argmax, max
from agog.frontend.ops.math.transcendental import cos, log
from agog.frontend.ops.promotion import (
    as_floats,
    as_inexact,
    as_shape,
    as_tensor,
    as_value,
    broadcast_value,
    common_shape,
    own_dtype,
    require,
    shape_of,
)
from agog.frontend.ops.reserved_keys import reserving
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.tracing import traced
from agog.frontend.transfers import migrate
from agog.frontend.variable import Variable
from agog.ir import Value, ops
from agog.ir.dtypes import DType, f32, f64, i32, i64, u64
from agog.ir.types import Shape, TensorType, dense_strides
from agog.runtime.context import context
from agog.runtime.devices.device import ANYWHERE, CPU
from agog.runtime.native import loader

# A draw counts from 0. Separate ranges of counters start here: for `split`, for a second 64 bits of each
# element, for `key`, and for `fold_in`.
_SPLIT, SECOND, _SEED, FOLD = 1 << 63, 1 << 62, 3 << 62, 7 << 61


def _entropy() -> Tensor:
    return copy_of(np.frombuffer(os.urandom(8), np.uint64)[0])


_stream = Variable._holding(_entropy(), trainable=False, name="random")
_is_seeded = False  # whether the program has chosen the stream's state


reserving_keys = functools.partial(reserving, _stream)


def bring_stream_home() -> None:
    """Move the global stream to the CPU. It otherwise stays on the device that last drew from it."""
    migrate(_stream, CPU)


def _before_fork() -> None:
    if _stream._spec.device is not ANYWHERE:
        bring_stream_home()  # The child can use no GPU.


def _in_child() -> None:
    """Forked workers would otherwise all draw the same numbers."""
    if not _is_seeded:
        loader.become(_stream, _entropy())


at_fork(before=_before_fork, after_in_child=_in_child)


def key_source(key: Tensor | None) -> tuple[Any, bool]:
    """The first two arguments of an op that draws: where its key comes from, and whether to advance that."""
    return (_stream, True) if key is None else (key, False)


def take_key(source: Any, advances: bool) -> Value:
    """In the body of an op: the key for its draw, given the two results of `key_source`."""
    if not isinstance(source, Array) or source._spec.type != TensorType(u64, ()):
        found = source._spec.type if isinstance(source, Array) else repr(source)
        raise TypeError(f"a key comes from ag.random.key or ag.random.split; {found} is not one")
    value = as_value(source)
    if advances:
        ops.assign(value, value + 1)
    return value


def random_bits(key: Value, shape: Shape, first: int = 0, only: Tensor | None = None) -> Tensor:
    """64 random bits for each element of a shape, from the counters that start at `first`.

    They are 0 where the mask `only` is false.
    """
    counters = ops.convert(ops.iota(shape=shape, steps=dense_strides(shape)), dtype=u64)
    operands = ops.stretched(key, shape), counters + first if first else counters
    return traced(ops.threefry(*operands) if only is None else ops.threefry_if(*operands, as_value(only)))


def _unit_uniform(bits: Tensor, dtype: DType) -> Tensor:
    """Uniform on [0, 1), from as many of the top bits as the dtype holds."""
    if dtype.is_half:  # Rounding must not reach 1.
        return minimum(_unit_uniform(bits, f32), 1 - finfo(dtype).eps / 2).astype(dtype)
    digits, whole = (24, i32) if dtype is f32 else (53, i64)
    return (bits >> 64 - digits).astype(whole).astype(dtype) * 2.0**-digits


def float_dtype(dtype: DTypeLike | None) -> DType:
    chosen = as_dtype(float if dtype is None else dtype)
    if not chosen.is_float:
        raise TypeError(f"needs a float dtype, not {chosen}")
    return chosen


def _index_dtype(dtype: DTypeLike | None, count: int) -> DType:
    """The dtype asked for, by default int64, checked to hold every whole number below `count`."""
    chosen = i64 if dtype is None else as_dtype(dtype)
    most = 2 / finfo(chosen).eps if chosen.is_half else math.inf if chosen.is_float else chosen.limits[1]
    if count - 1 > most:
        raise OverflowError(f"the numbers below {count} do not fit {chosen}")
    return chosen


def _multiply_high(a: Tensor, b: Tensor) -> Tensor:
    """The upper half of the 128-bit product of two uint64."""
    low = 2**32 - 1
    middle = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & low) * (b >> 32) + (middle & low) >> 32)


def _is_unchecked(p: ArrayLike) -> bool:
    """Whether `p` is known only when the op runs. A Python number has been checked already."""
    return isinstance(p, Array) or (isinstance(p, Weak) and p.number is None)


def draw_shape(shape: ShapeLike | None, *parameters: Any) -> Shape:
    """The shape of a draw, to which its parameters must broadcast."""
    if shape is None:
        return common_shape(*map(shape_of, parameters))
    for parameter in parameters:
        broadcast_value(as_value(parameter, f64), as_shape(shape))
    return as_shape(shape)


@op
def key(n: ArrayLike) -> Tensor:
    """A key made from an integer seed. A key is a scalar uint64 tensor.

    A function that is given `key=` leaves the global stream alone, and the same key always gives the same
    numbers. To get other numbers, `split` it.

    Example:
        >>> key = ag.random.key(0)
        >>> ag.random.uniform(key=key) == ag.random.uniform(key=key)
        Tensor(True, dtype=bool)
    """
    if not own_dtype(n).is_integer or shape_of(n):
        raise TypeError(f"a seed is one integer, not {own_dtype(n)} of shape {shape_of(n)}")
    wrapped = as_value(n % 2**64, u64) if isinstance(n, int) else as_value(as_tensor(n), u64)
    return random_bits(wrapped, (), _SEED)


@op
def split(key: ArrayLike, n: int = 2) -> Tensor:
    """A vector of `n` new keys, which are independent of one another and of draws with `key`.

    Example:
        >>> first, second = ag.random.split(ag.random.key(0))
        >>> ag.random.uniform(key=first) == ag.random.uniform(key=second)
        Tensor(False, dtype=bool)
    """
    return random_bits(take_key(key, False), as_shape([n]), _SPLIT)


def seed(n: int) -> None:
    """Restart the global stream from an integer. Until this is called, it starts from the system's entropy.

    After the same seed, eager and staged code draw the same numbers. They are not NumPy's.

    Example:
        >>> ag.random.seed(0)
        >>> first = ag.random.uniform()
        >>> ag.random.seed(0)
        >>> ag.random.uniform() == first
        Tensor(True, dtype=bool)
    """
    global _is_seeded
    _stream.assign(key(n))
    _is_seeded = True


def get_state() -> Tensor:
    """The state of the global stream, for `set_state`. It is a tensor, so `ag.save` can store it.

    Example:
        >>> ag.random.get_state().dtype
        uint64
    """
    return _stream.value()


def next_key() -> Tensor:
    """Advance the global stream as one draw would, and return the key that the draw would have used."""
    return _next_key(_stream)


@named_op("next_key")
def _next_key(stream: ArrayLike) -> Tensor:
    return traced(ops.copy(take_key(stream, True)))


def set_state(state: ArrayLike) -> None:
    """Return the global stream to a state from `get_state`.

    Example:
        >>> state = ag.random.get_state()
        >>> first = ag.random.uniform()
        >>> ag.random.set_state(state)
        >>> ag.random.uniform() == first
        Tensor(True, dtype=bool)
    """
    global _is_seeded
    _set_state(_stream, state)
    _is_seeded = True


@named_op("set_state")
def _set_state(stream: ArrayLike, state: ArrayLike) -> None:
    ops.assign(as_value(stream), take_key(state, False))


def uniform(shape: ShapeLike = (), *, dtype: DTypeLike | None = None, key: Tensor | None = None) -> Tensor:
    """Random floats, uniform on [0, 1). Unlike NumPy's, it takes no bounds: scale and shift the result.

    Args:
        shape: The shape of the result.
        dtype: A real float dtype. By default, the default float.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Example:
        >>> ag.random.uniform(3, key=ag.random.key(0))
        Tensor([0.5336777 , 0.47956103, 0.31002158], dtype=float32)
    """
    return _uniform(*key_source(key), shape, dtype)


@named_op("uniform")
def _uniform(source: ArrayLike, advances: bool, shape: ShapeLike, dtype: DTypeLike | None) -> Tensor:
    return _unit_uniform(random_bits(take_key(source, advances), as_shape(shape)), float_dtype(dtype))


def normal(shape: ShapeLike = (), *, dtype: DTypeLike | None = None, key: Tensor | None = None) -> Tensor:
    """Random floats from the normal distribution with mean 0 and variance 1.

    The arguments are those of `uniform`. For another mean or variance, scale and shift the result.

    Example:
        >>> ag.random.normal(3, key=ag.random.key(0)).numpy().round(2)
        array([ 1.01, -0.29,  1.43], dtype=float32)
    """
    return _normal(*key_source(key), shape, dtype)


@named_op("normal")
def _normal(source: ArrayLike, advances: bool, shape: ShapeLike, dtype: DTypeLike | None) -> Tensor:
    chosen, drawing, sizes = float_dtype(dtype), take_key(source, advances), as_shape(shape)
    bits = random_bits(drawing, sizes)
    if chosen.wide is f32:  # With 31 bits for the radius, the tails reach 6.6 standard deviations.
        radius = ((bits >> 33).astype(i32).astype(f32) + 0.5) * 2.0**-31
        angle = _unit_uniform(bits << 32, f32)
    else:
        radius, angle = 1 - _unit_uniform(bits, f64), _unit_uniform(random_bits(drawing, sizes, SECOND), f64)
    return as_tensor(sqrt(-2 * log(radius)) * cos(2 * math.pi * angle), chosen)  # the Box-Muller transform


def randint(
    low: ArrayLike,
    high: ArrayLike,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random integers, uniform from `low` up to but not including `high`.

    Args:
        low: The least result, as an int or an integer tensor.
        high: One more than the greatest result. Unlike in NumPy, it must be given.
        shape: The shape of the result, to which the bounds broadcast. By default, their own.
        dtype: An integer dtype, by default int64.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Raises:
        ValueError: If a range is empty, or does not fit `dtype`.

    Example:
        >>> ag.random.randint(1, 7, 5, key=ag.random.key(0))
        Tensor([4, 3, 2, 3, 1], dtype=int64)
    """
    if isinstance(low, int) and isinstance(high, tuple) and shape is None:
        problem = f"the second argument is `high`. For PyTorch's shape write randint(0, {low}, {high})"
        raise located(TypeError(f"{problem}, and for several bounds pass a list"), "randint")
    if isinstance(low, int | np.integer) and isinstance(high, int | np.integer):
        chosen = i64 if dtype is None else as_dtype(dtype)
        if chosen.is_integer and not chosen.limits[0] <= int(low) < int(high) <= chosen.limits[1] + 1:
            problem = f"the range from {low} to {high} is empty, or does not fit {chosen}"
            raise located(ValueError(problem), "randint")
    return _randint(*key_source(key), low, high, shape, dtype)


@named_op("randint")
def _randint(
    source: ArrayLike,
    advances: bool,
    low: ArrayLike,
    high: ArrayLike,
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
) -> Tensor:
    chosen = i64 if dtype is None else as_dtype(dtype)
    if not (chosen.is_integer and own_dtype(low).is_integer and own_dtype(high).is_integer):
        raise TypeError(f"needs integers, not {own_dtype(low)} and {own_dtype(high)} drawn as {chosen}")
    first, last = (as_tensor(x % 2**64 if isinstance(x, int) else as_tensor(x), u64) for x in (low, high))
    width = last - first
    if not (is_int(low) and is_int(high)):
        least, greatest = chosen.limits
        is_within = greater_equal(low, least) & less_equal(high, greatest + 1)
        problem = f"a range from `low` to `high` is empty, or does not fit {chosen}"
        require(greater(high, low) & is_within, problem)
    drawing, sizes = take_key(source, advances), draw_shape(shape, low, high)
    # Multiply the width by a random 128-bit fraction. With only 64 bits, a wide range would be biased.
    upper = random_bits(drawing, sizes)
    lower = random_bits(drawing, sizes, SECOND, only=upper * width > ~width)  # Elsewhere it cannot carry.
    if all(is_int(x) and fits(x, *i32.limits) for x in (low, high)):
        half = 2**32 - 1  # The width fits 32 bits, so a third of the multiplications are enough.
        product = (lower & half) * (width & half) >> 32
        for digit in lower >> 32, upper & half, upper >> 32:
            product = digit * (width & half) + product >> 32
        return as_tensor(product + first, chosen)
    carry = upper * width + _multiply_high(lower, width) < upper * width
    return as_tensor(where(width == 0, upper, _multiply_high(upper, width) + carry) + first, chosen)


def bernoulli(
    p: ArrayLike = 0.5,
    shape: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    key: Tensor | None = None,
) -> Tensor:
    """Random bools, each of which is True with probability `p`.

    Args:
        p: A number from 0 to 1, or a tensor of them. A tensor may also hold the ratio of a Metropolis step:
            above 1 it gives True, and a NaN gives False.
        shape: The shape of the result, to which `p` broadcasts. By default, its own.
        dtype: A dtype to convert the bools to.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Raises:
        ValueError: If a probability is below 0, or is a Python number above 1.

    Example:
        >>> ag.random.bernoulli(0.5, 4, key=ag.random.key(0))
        Tensor([False,  True,  True,  True], dtype=bool)
    """
    if isinstance(p, int | float | np.floating) and not 0 <= p <= 1:
        raise located(ValueError(f"a probability is from 0 to 1, not {p}"), "bernoulli")
    return _bernoulli(*key_source(key), p, shape, dtype)


@named_op("bernoulli")
def _bernoulli(
    source: ArrayLike, advances: bool, p: ArrayLike, shape: ShapeLike | None, dtype: DTypeLike | None
) -> Tensor:
    chance = as_tensor(p, f64)
    if _is_unchecked(p):
        require(~(chance < 0), "a probability is from 0 to 1, but `p` has one that is negative")
    drawn = _coins(source, advances, chance, draw_shape(shape, p))
    return drawn if dtype is None else drawn.astype(dtype)


def _coins(source: ArrayLike, advances: bool, chance: Tensor, shape: Shape) -> Tensor:
    return _unit_uniform(random_bits(take_key(source, advances), shape), f64) < chance


def dropout(x: ArrayLike, p: ArrayLike = 0.5, training: bool = True, *, key: Tensor | None = None) -> Tensor:
    """`x` with each element zeroed with probability `p`, and the rest divided by `1 - p`.

    Args:
        x: The tensor.
        p: A number from 0 to 1, or a tensor of them that broadcasts to `x`.
        training: If this is False, or `p` is the number 0, the result is `x` and nothing is drawn.
        key: A key from `ag.random.key` or `ag.random.split`. By default it draws from the global stream.

    Example:
        >>> ag.nn.dropout(ag.ones(4), 0.5, key=ag.random.key(0))
        Tensor([2., 0., 0., 0.], dtype=float32)
    """
    if isinstance(training, Array) and training.dtype is u64:
        raise located(TypeError("the third argument is `training`: pass a key as key="), "dropout")
    is_number = isinstance(p, int | float | np.floating)
    if is_number and not 0 <= p <= 1:  # type: ignore[operator]
        raise located(ValueError(f"a probability is from 0 to 1, not {p}"), "dropout")
    return _dropout(*key_source(key), x, p) if training and not (is_number and p == 0) else same_value(x)


@named_op("dropout")
def _dropout(source: ArrayLike, advances: bool, x: ArrayLike, p: ArrayLike) -> Tensor:
    t, chance = as_inexact(x), as_tensor(p, f64)
    if _is_unchecked(p):
        require((chance >= 0) & (chance <= 1), "a probability is from 0 to 1, but `p` has one that is not")
    scale = where(chance < 1, 1 / where(chance < 1, 1 - chance, 1), 0).astype(t.dtype.wide)
    is_dropped = _coins(source, advances, chance, draw_shape(t.shape, chance))
    return where(is_dropped, 0, t * scale).astype(t.dtype, copy=False)


def categorical(logits: ArrayLike, *, dtype: DTypeLike | None = None, key: Tensor | None = None) -> Tensor:
    """For each row of `logits`, a random class, drawn with the probabilities `softmax(logits)`.

    Args:
        logits: Unnormalised log-probabilities, of shape `(..., classes)`. The result has the shape `(...)`.
        dtype: The dtype of the result, by default int64.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Raises:
        ValueError: If a row has a NaN, or is all -inf.

    Example:
        >>> ag.random.categorical([[0.0, -ag.inf], [-ag.inf, 0.0]], key=ag.random.key(0))
        Tensor([0, 1], dtype=int64)
    """
    return _categorical(*key_source(key), logits, dtype)


@named_op("categorical")
def _categorical(source: ArrayLike, advances: bool, logits: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    given = as_floats(logits)
    peak = max(given, -1, keepdims=True)
    require(peak > -math.inf, "a row of logits has a NaN or is all -inf, so it gives no probabilities")
    scores = where(given == peak, 0, as_tensor(given, f64) - peak)  # Huge logits would absorb the noise.
    # The Gumbel-max trick. `noise` is never 0 or 1: infinite noise could let a class of probability 0 win.
    bits = random_bits(take_key(source, advances), scores.shape)
    noise = ((bits >> 12).astype(i64).astype(f64) + 0.5) * 2.0**-52
    return as_tensor(argmax(scores - log(-log(noise)), -1), _index_dtype(dtype, scores.shape[-1]))


def permutation(n: int | ArrayLike, *, dtype: DTypeLike | None = None, key: Tensor | None = None) -> Tensor:
    """The numbers from 0 to `n - 1` in a random order, or a tensor shuffled along its first axis.

    Args:
        n: An int, or a tensor with at least one axis.
        dtype: The dtype of the result. By default int64, or that of the tensor.
        key: A key from `key` or `split`. By default it draws from the global stream.

    Example:
        >>> ag.random.permutation(5, key=ag.random.key(0))
        Tensor([4, 2, 3, 1, 0], dtype=int64)
    """
    if isinstance(n, int | np.integer):
        return _permutation(*key_source(key), int(n), dtype)
    rows = asarray(n, dtype)
    if not rows.ndim:
        raise located(TypeError(f"needs an int or a tensor with rows, not {n!r}"), "permutation")
    with context.scope({"device": context.device or rows._spec.device}):
        return rows[_permutation(*key_source(key), len(rows), None)]


@named_op("permutation")
def _permutation(source: ArrayLike, advances: bool, n: int, dtype: DTypeLike | None) -> Tensor:
    order = ops.argsort_uniform(as_value(random_bits(take_key(source, advances), as_shape(n))))
    return as_tensor(traced(order), _index_dtype(dtype, n))
