"""Compares the Python state that two programs leave."""

import collections
import types

import numpy as np

import agog as ag

_UNCOMPARED = types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, type(ag.function(abs))


def snapshot(*roots):
    """A copy of all that these hold, which compares equal if types, bits and shared objects are alike."""
    numbers = {}

    def copy(x):
        if x is None or type(x) in (bool, int, float, str) or isinstance(x, np.generic):
            return type(x).__name__, repr(x)
        if isinstance(x, _UNCOMPARED) or hasattr(type(x), "cache_info"):
            return "code"
        if isinstance(x, tuple):
            return type(x).__name__, list(map(copy, x))
        if id(x) in numbers:
            return "the same as", numbers[id(x)][0]
        numbers[id(x)] = len(numbers), x
        if isinstance(x, ag.Tensor | ag.Variable | np.ndarray):
            flag = getattr(x, "trainable", None)
            return type(x).__name__, str(x.dtype), repr(x.tolist()), flag
        if isinstance(x, dict):
            return type(x).__name__, [(copy(key), copy(value)) for key, value in x.items()]
        if isinstance(x, list | collections.deque | set):
            return type(x).__name__, list(map(copy, x)), getattr(x, "maxlen", None)
        names = getattr(type(x), "__slots__", None) or vars(x)
        return type(x).__name__, [(name, copy(getattr(x, name))) for name in names]

    return list(map(copy, roots))
