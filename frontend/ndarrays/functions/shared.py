"""The functions that agog has under NumPy's names. An entry casts the operands, and calls that."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.ndarrays.functions.table import (
    TABLE,
    Rule,
    agog_function,
    double,
    give,
    inexact,
    numpy_function,
    require_defaults,
    unchanged,
)
from agog.frontend.ndarrays.operands import as_operand, common_dtype, own_dtype, to_tensor

_HINTS = {"assume_unique", "kind", "overwrite_input"}  # Any answer is right without them.
_KEEP_RANK_0 = {"cov", "tensordot", "linalg.tensordot", "tile", "roll", "fft.fftshift", "fft.ifftshift"}


class Shared(NamedTuple):
    """One such function. `roles` has a letter for each of its leading parameters: "a" for an array, and "s"
    for a sequence of arrays. All those arrays are cast to the dtype that the `rule` gives."""

    name: str
    roles: str
    rule: Rule

    def call(self, *args: Any, **keywords: Any) -> Any:
        theirs, ours = _signature(self.name), _own_parameters(self.name)
        options = _given(theirs, args, keywords)
        out, names = options.pop("out", None), list(theirs.parameters)
        operands = {name: role for name, role in zip(names, self.roles, strict=False) if name in options}
        arrays = self._cast(options, operands)
        if options.get("dtype") is not None:
            options["dtype"] = own_dtype(options["dtype"])
        count = max(1, sum(x.kind is x.POSITIONAL_ONLY for x in ours.values()))
        first = [options.pop(name) for name in names[:count]]
        require_defaults(self.name, **{name: name in ours for name in options})
        result = agog_function(self.name)(*first, **options)
        return give(result, out, self.name, arrays, keeps_rank_0=self.name in _KEEP_RANK_0)

    def _cast(self, options: dict[str, Any], roles: dict[str, str]) -> list[Any]:
        """Make tensors of the options that have a role. Returns those operands as they were."""
        groups = {
            name: list(map(as_operand, options[name] if role == "s" else [options[name]]))
            for name, role in roles.items()
        }
        arrays = [x for group in groups.values() for x in group]
        dtype = self.rule(arrays)
        for name, group in groups.items():
            tensors = [to_tensor(x, dtype) for x in group]
            options[name] = tensors if roles[name] == "s" else tensors[0]
        return arrays


@functools.cache
def _own_parameters(name: str) -> Any:
    return inspect.signature(agog_function(name)).parameters


@functools.cache
def _signature(name: str) -> inspect.Signature:
    """Before NumPy 2.4, a function that is written in C has none. agog's is then the same."""
    try:
        return inspect.signature(numpy_function(name))
    except ValueError:
        return inspect.signature(agog_function(name))


def _given(signature: inspect.Signature, args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments by their names, without hints and those that have their defaults."""
    found = {}
    for name, x in signature.bind(*args, **keywords).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            found.update(x)
        elif x is not parameter.default and name not in _HINTS:
            found[name] = x
    return found


def _strong(operands: Any) -> np.dtype[Any]:
    """These functions make an array of a Python number before they promote it."""
    return np.result_type(*(common_dtype([x]) for x in operands))


def share(names: str, roles: str, rule: Rule, module: str = "") -> None:
    for name in (module + each for each in names.split()):
        if (function := numpy_function(name)) is not None:
            TABLE[function] = Shared(name, roles, rule).call


share("argmax argmin count_nonzero nanargmax nanargmin nanmax nanmin ptp", "a", unchanged)
share("nonzero flatnonzero argwhere isposinf isneginf unravel_index", "a", unchanged)
share("cumulative_sum cumulative_prod nansum nanprod nancumsum nancumprod trace", "a", unchanged)
share("diagflat delete repeat roll tile pad take_along_axis ediff1d partition argpartition", "a", unchanged)
share("unique", "a", unchanged)
share("ravel_multi_index", "s", unchanged)
share("dot vdot inner outer kron cross tensordot convolve correlate append", "aa", _strong)
share("isin searchsorted digitize", "aa", _strong)
share("polyval", "aa", _strong)
share("vander", "a", lambda operands: np.result_type(_strong(operands), int))
share("hstack vstack dstack column_stack", "s", _strong)
share("median nanmedian nanmean nanstd nanvar sinc histogram_bin_edges", "a", inexact)
share("isclose", "aa", inexact)
share("cov corrcoef", "aa", double)
share("interp", "aaa", double)

share("trace", "a", unchanged, "linalg.")
share("cross outer matmul tensordot vecdot", "aa", _strong, "linalg.")
share("multi_dot", "s", _strong, "linalg.")
share("det slogdet vector_norm", "a", inexact, "linalg.")

share("fftshift ifftshift", "a", unchanged, "fft.")
share("fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", "a", inexact, "fft.")
