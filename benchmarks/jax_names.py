"""JAX under agog's names, so that both can run one source."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp

import agog as ag

JAX = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ag.__all__ if hasattr(jnp, name)},
    **{name: getattr(jax.lax, name) for name in ("cond", "fori_loop", "scan", "while_loop")},
    **{name: getattr(jax, name) for name in ("grad", "tree", "value_and_grad", "vmap")},
    function=jax.jit,
    random=SimpleNamespace(
        key=jax.random.key,
        split=jax.random.split,
        normal=lambda shape, dtype, key: jax.random.normal(key, shape, dtype),
        bernoulli=lambda p=0.5, *, key: jax.random.bernoulli(key, p),
    ),
)
