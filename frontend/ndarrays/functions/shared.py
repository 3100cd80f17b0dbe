"""The functions that agog has under NumPy's names. An entry casts the operands, and calls that."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.ndarrays.functions.table import (
    TABLE,
    Rule,
    agog_function,
    double,
    inexact,
    numpy_function,
    unchanged,
)
from agog.frontend.ndarrays.operands import as_operand, as_result, common_dtype, own_dtype, to_tensor
from agog.frontend.ndarrays.writing import store


class Shared(NamedTuple):
    """`operands` has a letter for each leading argument: "a" for an array, "s" for a sequence of them, and
    "-" for one that is not cast."""

    name: str
    operands: str
    rule: Rule

    def __call__(self, *args: Any, out: Any = None, **options: Any) -> Any:
        given = list(args)
        if len(given) < len(self.operands) and options:
            given += self._named_operands(len(given), options)
        groups = {at: _group(x, role) for at, (x, role) in enumerate(zip(given, self.operands, strict=False))}
        arrays = [x for group in groups.values() for x in group]
        if options.get("dtype") is not None:
            options["dtype"] = own_dtype(options["dtype"])
        dtype = self.rule(arrays)
        for at, group in groups.items():
            tensors = [to_tensor(x, dtype) for x in group]
            given[at] = tensors if self.operands[at] == "s" else tensors[0] if tensors else given[at]
        result = agog_function(self.name)(*given, **{_RENAMED.get(k, k): x for k, x in options.items()})
        if out is not None:
            return store(out, result, self.name)
        return as_result(result, arrays, keeps_rank_0=self.name in _KEEP_RANK_0)

    def _named_operands(self, count: int, options: dict[str, Any]) -> list[Any]:
        """Take those that were given by keyword. agog's parameters may have other names."""
        names = list(inspect.signature(numpy_function(self.name)).parameters)[count : len(self.operands)]
        found = []
        while names and names[0] in options:
            found.append(options.pop(names.pop(0)))
        return found


def _group(x: Any, role: str) -> list[Any]:
    if role == "-" or x is None:
        return []
    return list(map(as_operand, x)) if role == "s" else [as_operand(x)]


def _narrowest_float(operands: Any) -> np.dtype[Any]:
    """As for a ufunc such as `sin`."""
    return np.result_type(common_dtype(operands), np.float16)


def share(names: str, operands: str, rule: Rule) -> None:
    for name in names.split():
        if (function := numpy_function(name)) is not None:
            TABLE[function] = Shared(name, operands, rule)


_RENAMED = {"reps": "repetitions"}
_KEEP_RANK_0 = {"tensordot", "tile", "roll", "select", "fft.fftshift", "fft.ifftshift"}

share(
    "argmax argmin count_nonzero nanargmax nanargmin nanmax nanmin ptp nonzero flatnonzero argwhere",
    "a",
    unchanged,
)
share("cumulative_sum cumulative_prod nansum nanprod nancumsum nancumprod trace linalg.trace", "a", unchanged)
share(
    "diagflat delete repeat roll tile pad take_along_axis ediff1d partition argpartition nan_to_num",
    "a",
    unchanged,
)
share("isposinf isneginf vander fft.fftshift fft.ifftshift linalg.matrix_power unravel_index", "a", unchanged)
share("unique_values unique_counts unique_inverse unique_all unique", "a", unchanged)
share("dot vdot inner outer kron cross tensordot convolve correlate polyval append", "aa", common_dtype)
share("isin searchsorted digitize linalg.cross linalg.outer linalg.matmul", "aa", common_dtype)
share("linalg.tensordot linalg.vecdot", "aa", common_dtype)
share("concatenate stack hstack vstack dstack column_stack linalg.multi_dot", "s", common_dtype)
share("median nanmedian nanmean nanstd nanvar gradient sinc", "a", inexact)
share("quantile percentile nanquantile nanpercentile", "a", inexact)
share("trapezoid isclose", "aa", inexact)
share("angle", "a", _narrowest_float)
share("cov corrcoef", "aa", double)
share("interp", "aaa", double)
share("linalg.solve linalg.lstsq", "aa", inexact)
for _name in "cholesky det eig eigvals inv matrix_norm norm pinv qr slogdet svd svdvals vector_norm".split():  # noqa: SIM905
    share(f"linalg.{_name}", "a", inexact)
share("linalg.matrix_rank", "a", inexact)
for _name in "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn".split():  # noqa: SIM905
    share(f"fft.{_name}", "a", inexact)
