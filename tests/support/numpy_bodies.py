"""Small NumPy functions as source text, each in a module of its own that has arrays to write to."""

import re
import textwrap

import numpy as np

import agog as ag
from support.converting import defined

_MODULE = """
import copy, functools, math, operator, types
from collections.abc import Iterable
import numpy as np

G, PAIR, LIST = np.arange(4.0), (np.ones(4), np.full(4, 2.0)), [np.ones(4), np.ones(4)]
box = types.SimpleNamespace(u=np.ones(4))

def put(z, at, value):
    z[at] = value

"""


def function_of(body):
    """`x` is a vector, `A` a matrix, `q` a float64, and `idx` a permutation. `z` starts as four zeros."""
    names = [name for name in ("x", "A", "q", "idx") if re.search(rf"\b{name}\b", body)]
    lines = textwrap.indent(f"z = np.zeros(4)\n{textwrap.dedent(body).strip()}", "    ")
    return defined(f"{_MODULE}def f({', '.join(names)}):\n{lines}\n")


def arguments_for(function, seed=0):
    rng, code = np.random.default_rng(seed), function.__code__
    given = {"x": rng.uniform(0.2, 1, 4), "A": rng.uniform(0.2, 1, (4, 4)) + 2 * np.eye(4)}
    given |= {"q": np.float64(rng.uniform(0.3, 0.9)), "idx": rng.permutation(4)}
    return [given[name] for name in code.co_varnames[: code.co_argcount]]


def state_of(function):
    """The arrays of its module."""
    space = function.__globals__
    return ag.tree.leaves([space["G"], space["PAIR"], space["LIST"], vars(space["box"])])
