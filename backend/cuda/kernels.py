"""Maps each kind of kernel spec to the function that emits it. This is the one import that loads all of
them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from agog.backend.builder import Builder, Routine
from agog.backend.cuda.custom_kernels.fourier import emit_pass, emit_roots
from agog.backend.cuda.custom_kernels.linalg import emit_matrices
from agog.backend.cuda.custom_kernels.scans import emit_scan
from agog.backend.cuda.custom_kernels.sorts import emit_merge, emit_sort
from agog.backend.cuda.custom_kernels.spec import (
    FourierPassCode,
    MatrixCode,
    MergeCode,
    RootsCode,
    ScanCode,
    SortCode,
)
from agog.backend.cuda.launch import Code
from agog.backend.cuda.matmul.fma import emit_fma
from agog.backend.cuda.matmul.spec import FmaCode, TensorCoreCode, ThinCode, WarpgroupCode
from agog.backend.cuda.matmul.tensor_cores import emit_tensor_cores
from agog.backend.cuda.matmul.thin import emit_thin
from agog.backend.cuda.matmul.warpgroups import emit_warpgroups
from agog.backend.cuda.nests.maps import emit_map, emit_scatter
from agog.backend.cuda.nests.reductions import emit_reduction
from agog.backend.cuda.nests.spec import MapCode, ReductionCode, ScatterCode
from agog.backend.cuda.params import ParamReader, kernel

_EMITTERS: dict[type, Callable[[Builder, ParamReader, Any], None]] = {
    MapCode: emit_map,
    ScatterCode: emit_scatter,
    ReductionCode: emit_reduction,
    FmaCode: emit_fma,
    TensorCoreCode: emit_tensor_cores,
    WarpgroupCode: emit_warpgroups,
    ThinCode: emit_thin,
    ScanCode: emit_scan,
    SortCode: emit_sort,
    MergeCode: emit_merge,
    MatrixCode: emit_matrices,
    RootsCode: emit_roots,
    FourierPassCode: emit_pass,
}


def entry(name: str, code: Code) -> Routine:
    return kernel(name, code, lambda k, params: _EMITTERS[type(code.body)](k, params, code.body))
