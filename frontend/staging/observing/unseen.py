"""Refuses the state that no guard can follow: random streams, iterators, the clock and files.

An object of another library is known only by its pickle. If that stays the same while the body runs, as for a
SciPy sparse array that is only read, it is the guard. If it changes, or there is none, the body is refused.
"""

from __future__ import annotations

import _thread
import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any

from agog.frontend.staging.captures.footprint import After, Footprint
from agog.frontend.staging.captures.kinds import Kind, kind_of, namespace
from agog.frontend.staging.captures.libraries import package_of
from agog.frontend.staging.captures.records import Source
from agog.runtime.locations import on_behalf_of, user_location

_OUTSIDE = "Do that outside the function and pass the result in, or in `with ag.init_scope():` to do it once"
_RANDOM = "Use ag.random, or draw outside the function and pass the numbers in"

_OUTPUT_PACKAGES = {"logging", "warnings", "_warnings", "traceback", "pprint", "loguru", "rich", "structlog"}
DEBUGGERS = {"pdb", "bdb", "ipdb", "pudb", "debugpy", "pydevd", "IPython"}

NATIVE_PACKAGES = {
    "builtins",
    "itertools",
    "_functools",
    "_operator",
    "math",
    "_collections",
    "collections",
    "_abc",
}
# Python code that only moves values about, and so may be given stand-ins for numbers.
COPYING_PACKAGES = {"collections", "copy", "dataclasses"}
_WITHOUT_EFFECTS = {"agog", "numpy", *NATIVE_PACKAGES, *COPYING_PACKAGES}
# The exceptions in agog and NumPy: the code that reads or changes the settings of the process or the thread.
_STATEFUL_MODULES = (
    *("agog.frontend.debugging", "agog.frontend.saving", "agog.frontend.settings"),
    *("agog.runtime.executor", "agog.runtime.profiling"),
)
_NUMPY_SETTINGS = {"seterr", "geterr", "seterrcall", "set_printoptions", "get_printoptions", "setbufsize"}

# Functions that depend on, or change, what is outside the process. None stands for a whole package.
_IMPURE: dict[str, set[str] | None] = {
    **dict.fromkeys(("posix", "nt", "glob", "shutil", "tempfile", "subprocess", "socket")),
    **dict.fromkeys(("secrets", "uuid", "timeit", "multiprocessing")),
    "genericpath": {
        "exists",
        "lexists",
        "isfile",
        "isdir",
        "islink",
        "getsize",
        "getmtime",
        "getatime",
        "getctime",
        "samefile",
    },
    "time": {
        *(f"{name}{end}" for name in ("time", "monotonic", "perf_counter") for end in ("", "_ns")),
        *(f"{name}{end}" for name in ("process_time", "thread_time", "clock_gettime") for end in ("", "_ns")),
        *("localtime", "gmtime", "ctime", "asctime", "strftime"),
    },
    "datetime": {"now", "utcnow", "today"},
    "builtins": {"input"},
    "io": {"open"},
    "_io": {"open"},
    "pathlib": {"open", "read_text", "read_bytes", "write_text", "write_bytes", "exists", "is_file", "glob"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savetxt", "tofile"},
}
# What another thread does is not observed. A trace that deals with one is right, if it is run only once.
THREADS = "deals with other threads"
THREAD_PACKAGES = {"threading", "_thread", "queue", "_queue", "concurrent"}
LOCKS = _thread.LockType, _thread.RLock
# These take a seed from the system unless they are given one.
_GENERATORS = {"default_rng", "RandomState", "SeedSequence", "PCG64", "MT19937", "Philox", "SFC64", "Random"}


def home_of(function: Any) -> str:
    """The package in which a function or class is defined."""
    if type(function) is FunctionType:  # A wrapper has the `__module__` of what it wraps.
        return package_of(function.__globals__.get("__name__"))
    if kind_of(function) in (Kind.FOREIGN, Kind.CONTAINER, Kind.PLAIN):
        return package_of(type(function).__module__)
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    named = getattr(function, "__module__", None)
    return package_of(named or (owner if isinstance(owner, type) else type(owner)).__module__)


def is_output(x: Any) -> bool:
    """Whether this is a function, or an object with methods, that only prints, logs or starts a debugger."""
    if x is print or x is breakpoint or x is sys.stdout or x is sys.stderr:
        return True
    module = x.__module__ if type(x) in (FunctionType, BuiltinFunctionType) else type(x).__module__
    return package_of(module) in _OUTPUT_PACKAGES or package_of(module) in DEBUGGERS


def gives_an_answer(function: Any) -> bool:
    """Whether a function of those packages is called for its result, as `pformat` is."""
    return getattr(function, "__name__", "") in ("pformat", "saferepr", "isEnabledFor", "getEffectiveLevel")


def is_clock(function: Any) -> bool:
    return type(function) is BuiltinFunctionType and home_of(function) in ("time", "datetime")


def check_call(footprint: Footprint, function: Any, args: list[Any]) -> None:
    """Refuse a call of a library's function whose result its arguments do not settle."""
    package, name = home_of(function), getattr(function, "__name__", "")
    module = str(function.__globals__.get("__name__")) if type(function) is FunctionType else ""
    numpy_name = getattr(function, "__qualname__", "") if package == "numpy" else ""
    uses_settings = module.startswith(_STATEFUL_MODULES) or numpy_name in _NUMPY_SETTINGS
    footprint.has_effects |= package not in _WITHOUT_EFFECTS or is_output(function) or uses_settings
    is_random = package in ("numpy", "random", "_random")
    if is_random and (name == "SystemRandom" or (name in _GENERATORS and all(x is None for x in args))):
        footprint.refuse(f"calls {name}() with no seed, which later calls would not do again", _RANDOM)
    elif numpy_name in ("sample", "ranf"):  # Unlike the other draws, they are no methods of the generator.
        footprint.refuse(f"calls {name}, which draws random numbers that later calls would not", _RANDOM)
    elif numpy_name == "seed":
        footprint.run_once("seeds NumPy's global generator")
    elif module == "agog.frontend.models.checkpoints" and name in ("save", "load"):
        footprint.run_once(f"calls ag.{name}")
    elif package in THREAD_PACKAGES:
        footprint.run_once(THREADS)
    elif (package, name) == ("posix", "getpid"):
        footprint.run_once("asks which process it is in")
    elif package in _IMPURE and name in (_IMPURE[package] or {name} - {"fspath", "cpu_count"}):
        footprint.refuse(f"calls {package}.{name}, which later calls would not do again", _OUTSIDE)


def check_loop(footprint: Footprint, x: Any) -> None:
    """Refuse a loop over an outside iterator, or over a loader, which may give other items each time."""
    source = footprint.known.get(id(x))
    is_data = any(hasattr(type(x), name) for name in ("keys", "__array__", "__buffer__", "typecode"))
    if source is not None and kind_of(x) is Kind.FOREIGN and hasattr(type(x), "__iter__") and not is_data:
        footprint.refuse(f"loops over {source.path}, a {type(x).__name__}", _OUTSIDE)


def _global_generators() -> list[Any]:
    places = ("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("torch", "default_generator")
    return [vars(sys.modules[module]).get(name) for module, name in places if module in sys.modules]


def is_global_generator(x: object) -> bool:
    return any(x is each for each in _global_generators())


def watch_generators(footprint: Footprint, function: Any) -> After:
    """Refuse a library's function that draws from the global stream of Python, NumPy or PyTorch."""
    generators = _global_generators()
    before = list(map(_state, generators))
    footprint.rewinds += [rewind for x in generators for rewind in _rewinds(x)]

    def after(result: Any) -> Any:
        if list(map(_state, generators)) != before:
            name = getattr(function, "__name__", type(function).__name__)
            footprint.refuse(f"calls {name}, which draws random numbers that later calls would not", _RANDOM)
        return result

    return after


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        """A lambda has no pickle. It is observed when it runs, so its identity is enough."""
        is_local = type(x) is FunctionType and "<" in x.__qualname__
        return (int, (id(x),)) if is_local else NotImplemented


def _state(x: Any) -> bytes | None:
    try:
        if type(x).__module__ == "torch._C" and hasattr(x, "get_state"):  # Its pickle has an address.
            x = x.get_state().numpy()
        _Pickler(file := io.BytesIO()).dump(x)
        return file.getvalue()
    except Exception:
        return None


def _rewinds(x: Any) -> list[Callable[[], object]]:
    """What puts a random generator back in its present state, should the body have to be run again."""
    if hasattr(type(x), "bit_generator"):
        return [functools.partial(setattr, x.bit_generator, "state", x.bit_generator.state)]
    pairs = (
        pair for pair in (("get_state", "set_state"), ("getstate", "setstate")) if hasattr(type(x), pair[1])
    )
    return [functools.partial(getattr(x, put), getattr(x, get)()) for get, put in pairs if _is_random(x)]


def _is_random(x: Any) -> bool:
    return "random" in type(x).__module__ or type(x).__module__ == "torch._C"


def _has_state(old: bytes, x: Any) -> bool:
    return _state(x) == old


def _state_without_caches(x: Any, names: set[str]) -> bytes | None:
    """The state without the private attributes that are not among `names`. SciPy adds such as it reads."""
    added = [name for name in namespace(x) if name not in names and name.startswith("_")]
    caches = {name: vars(x).pop(name) for name in added}
    state = _state(x)
    for name, value in caches.items():
        vars(x)[name] = value
    return state


def use(footprint: Footprint, source: Source) -> None:
    """Guard on the pickle of another library's object, which code that is not observed is about to get."""
    x, edits = source.value, footprint.edits_of(source.value)
    footprint.has_effects = True
    if edits.is_guarded or is_output(x) or type(x) in LOCKS:
        return
    if package_of(type(x).__module__) in THREAD_PACKAGES:
        footprint.run_once(THREADS)
        return
    names = set(namespace(x))
    edits.is_guarded, state, location = True, _state(x), user_location()
    is_random = _is_random(x)
    what = f"{source.path}, a {type(x).__name__}"
    if state is None:
        footprint.refuse(f"uses {what}, whose state agog cannot see", _RANDOM if is_random else _OUTSIDE)
        return
    footprint.rewinds += _rewinds(x)
    footprint.pin(x)  # The graph may have captured one of its arrays.
    footprint.satisfies(source, functools.partial(_has_state, state))

    def require_unchanged() -> None:
        if _state(x) == state:
            return
        with on_behalf_of(location):
            if _state_without_caches(x, names) == state:  # The next trace shows whether they are only that.
                footprint.run_once(f"changes {what}")
            else:
                cure = _RANDOM if is_random else _OUTSIDE
                footprint.refuse(f"changes {what}, which later calls would not do again", cure)

    footprint.at_end.append(require_unchanged)
