"""`ModuleWrapper`: the mixin that gives `ag.function(model)` the methods and attributes of the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self


class ModuleWrapper:
    """Reads, sets and deletes on `python_function` each attribute that it does not have itself."""

    python_function: Any
    _is_built = False  # Until then, what is set is its own.

    def _forwards(self, name: str) -> bool:
        is_own = name.startswith("__") or name in vars(self) or hasattr(type(self), name)
        return self._is_built and not is_own

    def __getattr__(self, name: str) -> Any:
        return getattr(self.python_function, name) if self._forwards(name) else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._forwards(name):
            setattr(self.python_function, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._forwards(name):
            delattr(self.python_function, name)
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *filter(self._forwards, dir(self.python_function))}]

    def __bool__(self) -> bool:
        return bool(self.python_function)

    def __len__(self) -> int:
        return len(self.python_function)

    def __iter__(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self.python_function)
        return items

    def __getitem__(self, index: Any) -> Any:
        return self.python_function[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.python_function[index] = value

    # These return the module, so `model = model.eval()` would otherwise lose the staging.

    def train(self, mode: bool = True) -> Self:
        self.python_function.train(mode)
        return self

    def eval(self) -> Self:
        self.python_function.eval()
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        self.python_function.to(*args, **kwargs)
        return self
