"""A strict PTX interpreter behind a stand-in for the CUDA driver, for testing without a GPU.

Text goes through `parser` and `loader`, which turns each instruction into a closure by the tables of
`arithmetic`, `conversions`, `accesses`, `atomics`, `copies`, `warps`, `matrices` and `warpgroups`.
`execution` runs them on arrays with an element for each thread. `driver` models the API, and `standin` makes
C functions of it.
"""

from agog.runtime.cuda import driver as _binding
from simulator.standin import StandIn

__all__ = ["StandIn", "install"]


def install(devices=1, capability=(9, 0), memory=2 << 30):
    """Make agog open a new stand-in in place of the driver, and return it. `memory` is of each device."""
    standin = StandIn(devices, capability, memory)
    _binding.open_library = lambda: standin
    return standin
