"""The passes on scalar code by name, in the order in which the CPU target runs them."""

from __future__ import annotations

from collections.abc import Callable

from agog.ir import Graph
from agog.passes.scalar.checks import remove_checks
from agog.passes.scalar.dce import eliminate_dead_scalars
from agog.passes.scalar.polling import insert_polls
from agog.passes.scalar.promote import promote
from agog.passes.scalar.reserving import reserve_stack
from agog.passes.scalar.versioning import hoist_checks

SCALAR_PASSES: dict[str, Callable[[Graph], Graph]] = {
    "promote": promote,
    "remove-checks": remove_checks,
    "hoist-checks": hoist_checks,
    "scalar-dce": eliminate_dead_scalars,
    "insert-polls": insert_polls,
    "reserve-stack": reserve_stack,
}
