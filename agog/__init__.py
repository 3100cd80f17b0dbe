"""agog: tensors with gradients, run eagerly or staged through a small compiler.

The functions here have the names and signatures of the Python Array API standard, and broadcast as NumPy's
do. An operand may be a tensor, a Variable, a NumPy array, a number or nested lists. Two things differ from
NumPy throughout:

- Python floats become the *default float*, which is float32 unless `ag.configure` changes it.
- Tensors are values: a write to one never changes another, even if it is a slice of it.

Example:
    >>> x = ag.asarray([1.0, 2.0])
    >>> ag.grad(lambda x: ag.sum(x * x))(x)
    Tensor([2., 4.], dtype=float32)
"""

import os as _os
import typing as _typing
from math import e, inf, nan, pi

# A checkout has the source folders beside this one, and links to them in it, but git on Windows writes none.
if not _os.path.isdir(f"{__path__[0]}/runtime"):
    __path__.append(_os.path.dirname(__path__[0]))

from agog.runtime.python import version as _python_version  # noqa: F401  It refuses an unknown Python.

# isort: split
from agog.backend import system as _system  # noqa: F401  And this an unknown system or processor.

# isort: split
from agog.runtime.collector import import_without_collections as _import

_import("agog.frontend.control.ops")  # This loads NumPy and most of agog.

# ruff: noqa: E402
from agog import errors, ir, passes, random, tree
from agog import types as types
from agog.frontend import VERSION as _VERSION
from agog.frontend.control.ops import checkpoint, cond, fori_loop, scan, switch, while_loop
from agog.frontend.control.vmap import vmap
from agog.frontend.debugging.callbacks import (
    add_op_callback,
    clear_op_callbacks,
    op_callback,
    remove_op_callback,
)
from agog.frontend.gradients.custom import custom_gradient
from agog.frontend.gradients.forward import jvp
from agog.frontend.gradients.jacobian_transforms import hessian, jacfwd, jacobian, jacrev
from agog.frontend.gradients.tape import GradientTape
from agog.frontend.gradients.transforms import grad, value_and_grad, vjp
from agog.frontend.lazy_import import lazy_module as _lazy_module
from agog.frontend.models.checkpoints import load, save
from agog.frontend.namespace import __array_namespace_info__
from agog.frontend.ops.creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from agog.frontend.ops.dtypes import can_cast, finfo, iinfo, isdtype, result_type
from agog.frontend.ops.math.closeness import allclose, isclose
from agog.frontend.ops.math.comparisons import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    not_equal,
    signbit,
)
from agog.frontend.ops.math.complexes import angle, conj, imag, real
from agog.frontend.ops.math.contractions import einsum, tensordot
from agog.frontend.ops.math.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum, diff
from agog.frontend.ops.math.elementwise import (
    abs,
    add,
    astype,
    ceil,
    clip,
    copysign,
    divide,
    floor,
    floor_divide,
    identity,
    maximum,
    minimum,
    multiply,
    negative,
    positive,
    pow,
    reciprocal,
    remainder,
    round,
    rsqrt,
    sign,
    sqrt,
    square,
    stop_gradient,
    subtract,
    trunc,
    where,
)
from agog.frontend.ops.math.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
)
from agog.frontend.ops.math.products import matmul, vecdot
from agog.frontend.ops.math.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from agog.frontend.ops.math.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    digamma,
    erf,
    exp,
    expm1,
    hypot,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    nextafter,
    sin,
    sinh,
    tan,
    tanh,
)
from agog.frontend.ops.numpy_names import PLACEHOLDERS as _PLACEHOLDERS
from agog.frontend.ops.numpy_names import mgrid, ogrid
from agog.frontend.ops.placeholders import Placeholder as _Placeholder
from agog.frontend.ops.selection.dynamic_slices import dynamic_slice, dynamic_update_slice
from agog.frontend.ops.selection.indexing import take, take_along_axis
from agog.frontend.ops.selection.masks import nonzero
from agog.frontend.ops.selection.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from agog.frontend.ops.selection.sorting import argsort, searchsorted, sort, top_k
from agog.frontend.ops.shapes.joining import concat, roll, split, stack
from agog.frontend.ops.shapes.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    flip,
    matrix_transpose,
    meshgrid,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    tile,
    unstack,
)
from agog.frontend.ops.shapes.repeating import pad, repeat
from agog.frontend.pickling.migration import install as _open_released_pickles
from agog.frontend.pickling.public_names import publish as _publish
from agog.frontend.saving import load_function, save_function
from agog.frontend.scopes import device, device_policy, init_scope, name_scope, run_functions_eagerly
from agog.frontend.settings import configure, release_memory
from agog.frontend.spellings.hooks import explain_names as _explain_names
from agog.frontend.staging.from_ir import from_ir
from agog.frontend.staging.function import function
from agog.frontend.staging.signature import TensorSpec
from agog.frontend.tensor import Tensor
from agog.frontend.tracing import executing_eagerly
from agog.frontend.variable import Variable
from agog.ir.dtypes import DType
from agog.ir.dtypes import bf16 as bfloat16
from agog.ir.dtypes import boolean as bool
from agog.ir.dtypes import c64 as complex64
from agog.ir.dtypes import c128 as complex128
from agog.ir.dtypes import f16 as float16
from agog.ir.dtypes import f32 as float32
from agog.ir.dtypes import f64 as float64
from agog.ir.dtypes import i8 as int8
from agog.ir.dtypes import i16 as int16
from agog.ir.dtypes import i32 as int32
from agog.ir.dtypes import i64 as int64
from agog.ir.dtypes import u8 as uint8
from agog.ir.dtypes import u16 as uint16
from agog.ir.dtypes import u32 as uint32
from agog.ir.dtypes import u64 as uint64
from agog.runtime.devices.device import devices
from agog.runtime.executor.cancellation import CancellationManager
from agog.runtime.executor.execution import async_clear_error, async_scope, async_wait, executor_scope
from agog.runtime.executor.executor import Executor
from agog.runtime.profiling.profiles import (
    disable_run_metadata,
    enable_run_metadata,
    export_run_metadata,
    profile,
)

__version__ = _VERSION
__array_api_version__ = "2025.12"
newaxis = None

if _typing.TYPE_CHECKING:
    from agog import debug, distributed, extend, fft, linalg, nn, optim, special, stats
    from agog.frontend.ops.numpy_names.binning import bincount, digitize, histogram, histogram_bin_edges
    from agog.frontend.ops.numpy_names.conversions import (
        array,
        ascontiguousarray,
        copy,
        issubdtype,
        ndim,
        promote_types,
        shape,
        size,
    )
    from agog.frontend.ops.numpy_names.diagonals import (
        diag,
        diag_indices,
        diagflat,
        diagonal,
        fill_diagonal,
        trace,
        tri,
        tril_indices,
        triu_indices,
    )
    from agog.frontend.ops.numpy_names.elementwise import (
        array_equal,
        cbrt,
        deg2rad,
        divmod,
        exp2,
        fabs,
        float_power,
        fmax,
        fmin,
        fmod,
        heaviside,
        isneginf,
        isposinf,
        logaddexp2,
        nan_to_num,
        rad2deg,
        rint,
        select,
        sinc,
    )
    from agog.frontend.ops.numpy_names.grids import (
        geomspace,
        indices,
        ix_,
        logspace,
        ravel_multi_index,
        unravel_index,
        vander,
    )
    from agog.frontend.ops.numpy_names.joining import (
        append,
        block,
        column_stack,
        delete,
        dstack,
        hstack,
        insert,
        vstack,
    )
    from agog.frontend.ops.numpy_names.mapping import apply_along_axis, vectorize
    from agog.frontend.ops.numpy_names.nans import (
        nanargmax,
        nanargmin,
        nancumprod,
        nancumsum,
        nanmax,
        nanmean,
        nanmin,
        nanprod,
        nanstd,
        nansum,
        nanvar,
    )
    from agog.frontend.ops.numpy_names.products import cross, dot, inner, kron, outer, vdot
    from agog.frontend.ops.numpy_names.quantiles import (
        median,
        nanmedian,
        nanpercentile,
        nanquantile,
        percentile,
        quantile,
    )
    from agog.frontend.ops.numpy_names.searching import argpartition, argwhere, flatnonzero, partition, unique
    from agog.frontend.ops.numpy_names.signals import (
        convolve,
        correlate,
        ediff1d,
        gradient,
        interp,
        polyval,
        trapezoid,
    )
    from agog.frontend.ops.numpy_names.statistics import average, corrcoef, cov, ptp
    from agog.frontend.ops.numpy_names.views import (
        array_split,
        atleast_1d,
        atleast_2d,
        atleast_3d,
        dsplit,
        fliplr,
        flipud,
        hsplit,
        ravel,
        rollaxis,
        rot90,
        swapaxes,
        vsplit,
    )
    from agog.frontend.science.ode import odeint
    from agog.frontend.science.roots import custom_root
else:
    globals().update(_PLACEHOLDERS)
    custom_root = _Placeholder("agog.frontend.science.roots", "custom_root")
    odeint = _Placeholder("agog.frontend.science.ode", "odeint")
    for _name in "debug", "distributed", "extend", "fft", "linalg", "nn", "optim", "special", "stats":
        globals()[_name] = _lazy_module(f"agog.{_name}")

# NumPy's other names for the same things.
absolute = abs
amax = max
amin = min
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
around = round
bitwise_not = bitwise_invert
bool_ = bool
concatenate = concat
conjugate = conj
degrees = rad2deg
double = float64
int_ = int64
intp = int64
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
ndarray = Tensor
power = pow
radians = deg2rad
right_shift = bitwise_right_shift
single = float32
transpose = permute_dims
true_divide = divide

__all__ = [
    "CancellationManager",
    "DType",
    "Executor",
    "GradientTape",
    "Tensor",
    "TensorSpec",
    "Variable",
    "__array_namespace_info__",
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "add_op_callback",
    "all",
    "allclose",
    "amax",
    "amin",
    "angle",
    "any",
    "append",
    "apply_along_axis",
    "arange",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argpartition",
    "argsort",
    "argwhere",
    "around",
    "array",
    "array_equal",
    "array_split",
    "asarray",
    "ascontiguousarray",
    "asin",
    "asinh",
    "astype",
    "async_clear_error",
    "async_scope",
    "async_wait",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "average",
    "bfloat16",
    "bincount",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "block",
    "bool",
    "bool_",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "cbrt",
    "ceil",
    "checkpoint",
    "clear_op_callbacks",
    "clip",
    "column_stack",
    "complex64",
    "complex128",
    "concat",
    "concatenate",
    "cond",
    "configure",
    "conj",
    "conjugate",
    "convolve",
    "copy",
    "copysign",
    "corrcoef",
    "correlate",
    "cos",
    "cosh",
    "count_nonzero",
    "cov",
    "cross",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "custom_root",
    "debug",
    "deg2rad",
    "degrees",
    "delete",
    "device",
    "device_policy",
    "devices",
    "diag",
    "diag_indices",
    "diagflat",
    "diagonal",
    "diff",
    "digamma",
    "digitize",
    "disable_run_metadata",
    "distributed",
    "divide",
    "divmod",
    "dot",
    "double",
    "dsplit",
    "dstack",
    "dynamic_slice",
    "dynamic_update_slice",
    "e",
    "ediff1d",
    "einsum",
    "empty",
    "empty_like",
    "enable_run_metadata",
    "equal",
    "erf",
    "errors",
    "executing_eagerly",
    "executor_scope",
    "exp",
    "exp2",
    "expand_dims",
    "expm1",
    "export_run_metadata",
    "extend",
    "eye",
    "fabs",
    "fft",
    "fill_diagonal",
    "finfo",
    "flatnonzero",
    "flip",
    "fliplr",
    "flipud",
    "float16",
    "float32",
    "float64",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "fori_loop",
    "from_dlpack",
    "from_ir",
    "full",
    "full_like",
    "function",
    "geomspace",
    "grad",
    "gradient",
    "greater",
    "greater_equal",
    "heaviside",
    "hessian",
    "histogram",
    "histogram_bin_edges",
    "hsplit",
    "hstack",
    "hypot",
    "identity",
    "iinfo",
    "imag",
    "indices",
    "inf",
    "init_scope",
    "inner",
    "insert",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "interp",
    "intp",
    "invert",
    "ir",
    "isclose",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "issubdtype",
    "ix_",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jvp",
    "kron",
    "left_shift",
    "less",
    "less_equal",
    "lgamma",
    "linalg",
    "linspace",
    "load",
    "load_function",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logspace",
    "logsumexp",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "mgrid",
    "min",
    "minimum",
    "mod",
    "moveaxis",
    "multiply",
    "name_scope",
    "nan",
    "nan_to_num",
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "ndarray",
    "ndim",
    "negative",
    "newaxis",
    "nextafter",
    "nn",
    "nonzero",
    "not_equal",
    "odeint",
    "ogrid",
    "ones",
    "ones_like",
    "op_callback",
    "optim",
    "outer",
    "pad",
    "partition",
    "passes",
    "percentile",
    "permute_dims",
    "pi",
    "polyval",
    "positive",
    "pow",
    "power",
    "prod",
    "profile",
    "promote_types",
    "ptp",
    "quantile",
    "rad2deg",
    "radians",
    "random",
    "ravel",
    "ravel_multi_index",
    "real",
    "reciprocal",
    "release_memory",
    "remainder",
    "remove_op_callback",
    "repeat",
    "reshape",
    "result_type",
    "right_shift",
    "rint",
    "roll",
    "rollaxis",
    "rot90",
    "round",
    "rsqrt",
    "run_functions_eagerly",
    "save",
    "save_function",
    "scan",
    "searchsorted",
    "select",
    "shape",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "single",
    "sinh",
    "size",
    "sort",
    "special",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stats",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "swapaxes",
    "switch",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "top_k",
    "trace",
    "transpose",
    "trapezoid",
    "tree",
    "tri",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
    "true_divide",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unravel_index",
    "unstack",
    "value_and_grad",
    "vander",
    "var",
    "vdot",
    "vecdot",
    "vectorize",
    "vjp",
    "vmap",
    "vsplit",
    "vstack",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]

_publish(globals())
_explain_names(globals())
_publish(vars(ir))
_open_released_pickles()
