"""A vector of int64 becomes float64 by halves, where the processor has no instruction for it."""

import numpy as np

import agog as ag


def test_int64_is_rounded_once_to_float64():
    near_powers = [sign * 2**power + step for sign in (1, -1) for power in range(63) for step in range(-3, 4)]
    random = np.random.default_rng(0).integers(-(2**63), 2**63, 1000)
    x = np.array([*near_powers, -(2**63), 2**63 - 1, *random], np.int64)
    assert ag.astype(x, ag.float64).numpy().tobytes() == x.astype(np.float64).tobytes()
