"""Multi-head attention, with the arguments, weights and masks of PyTorch's `MultiheadAttention`."""

from __future__ import annotations

import math

from agog.frontend.dispatch.op import located, named_op
from agog.frontend.models.layers import Linear, as_fraction, as_size, linear
from agog.frontend.models.module import Layer
from agog.frontend.models.state import Initializer
from agog.frontend.ops import random
from agog.frontend.ops.creation import DeviceLike, arange, asarray, zeros
from agog.frontend.ops.math.elementwise import where
from agog.frontend.ops.math.reductions import all
from agog.frontend.ops.nn.attention import attention, attention_weights, visible_keys, weighted_values
from agog.frontend.ops.promotion import as_tensor, common_dtype, shape_of
from agog.frontend.ops.shapes.joining import concat, split
from agog.frontend.ops.shapes.manipulation import broadcast_to, moveaxis
from agog.frontend.ops.shapes.repeating import pad
from agog.frontend.tensor import Array, ArrayLike, DTypeLike, Tensor
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType, boolean
from agog.ir.types import Shape


class MultiHeadAttention(Layer):
    """Multi-head attention, with learned projections of its inputs and of its result, as in PyTorch.

    Args:
        embed_dim: The number of features of a query, and of the result.
        num_heads: The number of heads, which must divide `embed_dim`.
        dropout: The probability with which an attention weight is zeroed in training.
        bias: Whether the projections have biases.
        add_bias_kv: Whether to append one learned key and value to each sequence.
        add_zero_attn: Whether to append one key and value of zeros to each sequence.
        kdim: The number of features of a key, by default `embed_dim`.
        vdim: The number of features of a value, by default `embed_dim`.
        batch_first: Whether inputs and results are `(batch, positions, features)`, and not
            `(positions, batch, features)`. Either way, they may have no batch axis.
        device: The device of the parameters. By default, the current one.
        dtype: Their dtype. By default, the default float.

    Example:
        >>> layer = ag.nn.MultiHeadAttention(4, num_heads=2, batch_first=True)
        >>> result, weights = layer(ag.ones((1, 3, 4)))
        >>> result.shape, weights.shape
        ((1, 3, 4), (1, 3, 3))
    """

    __module__ = "agog.nn"

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        width = self.embed_dim = as_size("embed_dim", embed_dim, 1)
        self.num_heads, self.dropout = as_size("num_heads", num_heads, 1), as_fraction("dropout", dropout)
        self.kdim = width if kdim is None else as_size("kdim", kdim, 1)
        self.vdim = width if vdim is None else as_size("vdim", vdim, 1)
        self.bias, self.add_bias_kv = bias, add_bias_kv
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first
        if width % num_heads:
            raise ValueError(f"{num_heads} heads must divide an embed_dim of {width}")
        make, is_packed = Initializer(device, dtype), self.kdim == self.vdim == width

        def glorot(*shape: int) -> Variable:
            return make.uniform(shape, math.sqrt(6 / sum(shape)))

        def extra_position() -> Variable:
            return make.drawn(
                (1, 1, width),
                lambda dtype, key: random.normal((1, 1, width), dtype=dtype, key=key) * width**-0.5,
            )

        self.in_proj_weight = glorot(3 * width, width) if is_packed else None
        if not is_packed:
            self.q_proj_weight, self.k_proj_weight = glorot(width, width), glorot(width, self.kdim)
            self.v_proj_weight = glorot(width, self.vdim)
        self.in_proj_bias = make.full((3 * width,), 0) if bias else None
        self.bias_k = extra_position() if add_bias_kv else None
        self.bias_v = extra_position() if add_bias_kv else None
        self.out_proj = Linear(width, width, False, device, dtype)
        self.out_proj.bias = make.full((width,), 0) if bias else None

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike | None = None,
        value: ArrayLike | None = None,
        key_padding_mask: ArrayLike | None = None,
        need_weights: bool = True,
        attn_mask: ArrayLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend from each query to the keys.

        A mask of bools is True where attention is *forbidden*, which is the opposite of `ag.nn.attention`. A
        mask of floats is added to the scores.

        Args:
            query: The queries.
            key: The keys. By default the queries, for self-attention.
            value: The values. By default the keys.
            key_padding_mask: A mask of shape `(batch, keys)`.
            need_weights: Whether to return the attention weights.
            attn_mask: A mask of shape `(queries, keys)` or `(batch * num_heads, queries, keys)`.
            average_attn_weights: Whether the weights that are returned are averaged over the heads.
            is_causal: Whether query `i` sees only the keys up to and including `i`. Unlike in PyTorch, it
                needs no `attn_mask`.

        Returns:
            The result, which has the shape of `query`; and the weights, of shape `(batch, queries, keys)` or
            `(batch, num_heads, queries, keys)`, or None.
        """
        key = query if key is None else key
        query, key, value = self._checked(query, key, key if value is None else value)
        mask = None
        masks_future = is_causal and (need_weights or self.bias_k is not None or self.add_zero_attn)
        if masks_future or attn_mask is not None or key_padding_mask is not None:
            shape, dtype = self._scores_shape(query, key), common_dtype(query, self.out_proj.weight)
            mask = _merged_mask(shape, dtype, attn_mask, key_padding_mask, masks_future)
            if key is not query:  # A NaN in a hidden position would reach the projections' gradients.
                key, value = _without_hidden(key, value, mask, self.batch_first)
        q, k, v = map(self._split_heads, self._projected(query, key, value))
        if self.bias_k is not None and self.bias_v is not None:
            k, v, mask = _append_key_value(k, v, mask, self.bias_k, self.bias_v)
        if self.add_zero_attn:
            k, v, mask = _append_key_value(k, v, mask, None, None)
        if need_weights:
            weights = random.dropout(_weights(q, k, mask), self.dropout, self.training)
            heads = _attended(weights, v, mask)
        else:
            causal, dropout = bool(is_causal and not masks_future), self.dropout if self.training else 0.0
            heads = attention(q, k, v, mask, causal, dropout=dropout)
        joined = moveaxis(heads, -2, 1 if heads.ndim == 4 and self.batch_first else 0)
        result = self.out_proj(joined.reshape(*joined.shape[:-2], self.embed_dim))
        return result, (weights.mean(-3) if average_attn_weights else weights) if need_weights else None

    def _checked(self, *inputs: ArrayLike) -> list[Array]:
        query, key, value = given = [x if isinstance(x, Array) else asarray(x) for x in inputs]
        shapes, batch = [x.shape for x in given], slice(0, 1) if self.batch_first else slice(1, 2)
        if (
            {len(shape) for shape in shapes} not in ({2}, {3})
            or [shape[-1] for shape in shapes] != [self.embed_dim, self.kdim, self.vdim]
            or key.shape[:-1] != value.shape[:-1]
            or (query.ndim == 3 and query.shape[batch] != key.shape[batch])
        ):
            axes = "batch, positions" if self.batch_first else "positions, batch"
            problem = (
                f"the query, key and value need shapes like ({axes}, features), with {self.embed_dim}, "
                f"{self.kdim} and {self.vdim} features, not {shapes}"
            )
            raise located(ValueError(problem), "MultiHeadAttention")
        return given

    def _scores_shape(self, query: Array, key: Array) -> Shape:
        """`(batch, heads, queries, keys)`, with no batch axis if the inputs have none."""
        along = int(query.ndim == 3 and self.batch_first)
        batch = [query.shape[1 - along]] if query.ndim == 3 else []
        return *batch, self.num_heads, query.shape[along], key.shape[along]

    def _projected(self, query: Array, key: Array, value: Array) -> list[Tensor]:
        if self.in_proj_weight is None:
            weights: list[Array] = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        elif query is key is value:
            return list(split(linear(query, self.in_proj_weight, self.in_proj_bias), 3, -1))
        else:
            weights = list(split(self.in_proj_weight, 3))
        biases = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, 3)
        return list(map(linear, (query, key, value), weights, biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        """Split the features among the heads: the result is `(batch, heads, positions, features)`.

        It has no batch axis if `x` has none.
        """
        parts = x.reshape(*x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads)
        return moveaxis(parts, 1 if x.ndim == 3 and self.batch_first else 0, -2)


@named_op("MultiHeadAttention")
def _merged_mask(
    shape: Shape, dtype: DType, pairs: ArrayLike | None, padding: ArrayLike | None, is_causal: bool
) -> Tensor:
    """All the masks as one tensor to add to the scores, with -inf where attention is forbidden."""
    *batch, heads, queries, keys = shape
    masks = [arange(queries)[:, None] < arange(keys)] if is_causal else []
    if pairs is not None:
        allowed = (queries, keys), (math.prod(batch) * heads, queries, keys)
        if shape_of(pairs) not in allowed:
            raise ValueError(f"attn_mask needs the shape {allowed[0]} or {allowed[1]}, not {shape_of(pairs)}")
        given = as_tensor(pairs)
        masks.append(given if given.ndim == 2 else given.reshape(*batch, heads, queries, keys))
    if padding is not None:
        if shape_of(padding) != (*batch, keys):
            raise ValueError(f"key_padding_mask needs the shape {(*batch, keys)}, not {shape_of(padding)}")
        masks.append(as_tensor(padding)[..., None, None, :])
    total = zeros((), dtype)
    for mask in masks:
        if not (mask.dtype is boolean or mask.dtype.is_float):
            raise TypeError(f"a mask holds bools or floats, not {mask.dtype}")
        total = where(mask, -math.inf, total) if mask.dtype is boolean else total + mask.astype(dtype)
    return total


@named_op("MultiHeadAttention")
def _without_hidden(
    key: ArrayLike, value: ArrayLike, mask: ArrayLike, batch_first: bool
) -> tuple[Tensor, Tensor]:
    """`key` and `value`, with zeros at the positions that the merged mask hides from every query."""
    is_hidden = as_tensor(mask) == -math.inf
    is_hidden = all(is_hidden, (-3, -2) if is_hidden.ndim > 2 else 0)
    if len(shape_of(key)) == 3 and not batch_first:
        is_hidden = is_hidden.T if is_hidden.ndim == 2 else is_hidden[:, None]
    return where(is_hidden[..., None], 0, key), where(is_hidden[..., None], 0, value)


def _append_key_value(
    k: Tensor, v: Tensor, mask: Tensor | None, key: Array | None, value: Array | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Append one key and one value, which are zeros if None, and extend the mask so as not to hide them."""

    def padded(x: Tensor, axis: int) -> Tensor:
        return pad(x, [(0, int(at == axis)) for at in range(-x.ndim, 0)])

    def extended(x: Tensor, extra: Array | None) -> Tensor:
        if extra is None:
            return padded(x, -2)
        shape = *x.shape[:-2], 1, x.shape[-1]
        return concat([x, broadcast_to(extra.reshape(shape[-3:]), shape)], axis=-2)

    return extended(k, key), extended(v, value), None if mask is None else padded(mask, -1)


@named_op("attention_weights")
def _weights(q: ArrayLike, k: ArrayLike, mask: ArrayLike | None) -> Tensor:
    """The attention weights, to be returned. A query that sees no key gets zeros."""
    dtype = as_tensor(q).dtype
    queries, keys = as_tensor(q, dtype.wide), as_tensor(k, dtype.wide)
    return as_tensor(attention_weights(queries, keys, shape_of(q)[-1] ** -0.5, mask, False)[0], dtype)


@named_op("matmul")
def _attended(weights: ArrayLike, v: ArrayLike, mask: ArrayLike | None) -> Tensor:
    dtype, visible = common_dtype(weights, v), visible_keys(shape_of(weights), mask, False)
    return weighted_values(as_tensor(weights, dtype), as_tensor(v, dtype), visible)
