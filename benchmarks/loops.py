"""Plain Python loops in float64 beside Numba, their gradients, and `vmap` of loops.

agog checks every index, and Numba, as by default, checks none. Numba has no gradients, so the peer of a
value with its gradient is Numba's value alone.
"""

from __future__ import annotations

import functools
import runpy
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numba
import numpy as np

import agog as ag
from benchmarks import loop_programs
from benchmarks.harness import Contender, Goal, Statement, Workload, normal
from benchmarks.jax_names import JAX
from benchmarks.loop_programs import DATA_DEPENDENT, NESTS, Arrays, Program
from benchmarks.programs import InFloat64

MEMBERS = 1000


def _staged(xp: Any, f: Callable[..., Any], arguments: Arrays, chosen: str = "") -> Statement:
    with jax.enable_x64():
        names = {"f": xp.function(f), "arguments": tuple(map(xp.asarray, arguments))}
    if xp is ag:
        return Statement(f"f(*arguments){chosen}", names)
    return InFloat64(f"wait(f(*arguments)){chosen}", names | {"wait": jax.block_until_ready})


def _numba(program: Program) -> Statement:
    space = runpy.run_path(loop_programs.__file__)[program.plain.__name__].__globals__
    space.update(xp=np, heun_step=numba.njit(space["heun_step"]))
    names = {"f": numba.njit(space[program.plain.__name__]), "arguments": program.arguments(program.size)}
    return Statement("f(*arguments)", names)


def _with_gradient(xp: Any, program: Program) -> Callable[..., Any]:
    """It gives the sum of the result, then the result, and then the gradient of that sum."""
    function: Any = program.plain if xp is ag else program.in_jax

    def loss(*arguments: Any) -> Any:
        result = function(*arguments)
        return result.sum(), result

    both: Callable[..., Any] = xp.value_and_grad(loss, has_aux=True)
    return both


def _value(program: Program) -> dict[str, Contender]:
    ours = _staged(ag, program.plain, program.arguments(program.size))
    return {"agog": ours, "Numba": _numba(program)}


def _gradient(program: Program) -> dict[str, Contender]:
    ours = _staged(ag, _with_gradient(ag, program), program.arguments(program.size), "[0][1]")
    return {"agog": ours, "Numba's value": _numba(program)}


def _gradient_beside_jax(program: Program, size: int) -> dict[str, Contender]:
    sides = {"agog": ag, "JAX": JAX}
    return {
        name: _staged(xp, _with_gradient(xp, program), program.arguments(size), "[1]")
        for name, xp in sides.items()
    }


def _lorenz(xp: Any, state: Any) -> Any:
    x, y, z = state
    return state + 0.002 * xp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def _by_scan(xp: Any, start: Any) -> Any:
    return xp.scan(lambda state, _: (_lorenz(xp, state), None), start, length=1000)[0]


def _by_while(xp: Any, start: Any) -> Any:
    return xp.while_loop(lambda state: state[2] < 30, functools.partial(_lorenz, xp), start)


def _mapped(solve: Callable[..., Any]) -> dict[str, Contender]:
    starts = (1 + 0.1 * normal((MEMBERS, 3), np.float64),)
    sides = {"agog": ag, "JAX": JAX}
    return {name: _staged(xp, xp.vmap(functools.partial(solve, xp)), starts) for name, xp in sides.items()}


def workloads() -> Iterator[Workload]:
    for programs, goal in (NESTS, Goal(("Numba",), 0.6, 1.5)), (DATA_DEPENDENT, Goal(("Numba",), 0.9, 1.3)):
        for program in programs:
            yield Workload(
                f"{program.name}, size {program.size:,}", functools.partial(_value, program), [goal]
            )
    differentiable = [x for x in NESTS + DATA_DEPENDENT if x.arguments(2)[0].dtype == np.float64]
    for program in differentiable:
        name = f"{program.name}, size {program.size:,}, with its gradient"
        yield Workload(name, functools.partial(_gradient, program), [Goal(("Numba's value",), 0.1, 0.33)])
    for program in differentiable:
        if size := program.jax_size:
            name = f"{program.name}, size {size:,}, with its gradient"
            yield Workload(
                name, functools.partial(_gradient_beside_jax, program, size), [Goal(("JAX",), 3, 30)]
            )
    for solve, kind in (_by_scan, "a scan of 1,000 steps"), (_by_while, "a while loop"):
        name = f"`vmap` of {kind} on three numbers, over {MEMBERS:,} inputs"
        yield Workload(name, functools.partial(_mapped, solve), [Goal(("JAX",), 1.5, 5)])
