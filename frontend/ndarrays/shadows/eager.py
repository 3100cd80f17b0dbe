"""The shadows under an eager transform. What they hold at its end is written back to the arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from agog.frontend.conversion import copy_of
from agog.frontend.dispatch.stand_ins import form_of
from agog.frontend.ndarrays.array import NumpyArray
from agog.frontend.ndarrays.shadows.memory import root_of, view_in, whole_of


class EagerShadows:
    def __init__(self) -> None:
        self._wholes: dict[int, tuple[Any, NumpyArray]] = {}  # by the id of the root
        self._known: dict[int, tuple[Any, NumpyArray]] = {}  # by that of the array

    def current(self, x: Any) -> Any:
        """What holds the elements of `x` now: its shadow, or else itself."""
        if not self._wholes or not issubclass(type(x), np.ndarray):
            return x
        if id(x) not in self._known:
            if (found := self._wholes.get(id(root_of(x)))) is None:
                return x
            self._known[id(x)] = x, view_in(found[1], found[0], x)
        return self._known[id(x)][1]

    def of(self, x: Any) -> NumpyArray:
        if id(root_of(x)) not in self._wholes:
            whole = whole_of(x)
            pair = whole, NumpyArray.around(copy_of(whole), form_of(whole))
            self._wholes[id(root_of(x))] = self._known[id(whole)] = pair
        found: NumpyArray = self.current(x)
        return found

    def write_back(self) -> None:
        for array, shadow in self._wholes.values():
            if array.flags.writeable:
                np.copyto(array, shadow.values())
