"""The structs that Python and the native core share.

Each is defined once, with ctypes. Python reads and fills them (see `arena.py`), and generated code reads
their fields as attributes of a `Pointer`.
"""

from __future__ import annotations

import enum
from ctypes import POINTER, Structure, c_int64, c_uint8, c_void_p
from typing import Any, ClassVar

from agog.ir.dtypes import DType
from agog.runtime.python.version import Object as Object
from agog.runtime.python.version import Ref as Ref
from agog.runtime.python.version import Refs as Refs

Words = POINTER(c_int64)

BUFFER_HEADER = 64  # In the host's memory the data follows, aligned to a cache line.
FOREIGN, TRIMMED = -1, 0  # in place of a size class
LENT = 1  # in place of the capacity of a foreign buffer
LISTED_FROM = 1 << 13  # bytes. A smaller buffer is as quick to copy as one of its rows.
SIZE_CLASSES = 256
SPEC_BUCKETS = 1 << 13


class Heap(Structure):
    """An allocator, with a free list for each size class. Those hold at most `limit` bytes in all.

    The host's uses malloc. An accelerator's has the functions `obtain(heap, bytes)`, which gives an address
    or null, and `discard(heap, address)`.
    """

    _fields_: ClassVar[Any] = (
        ("pooled_bytes", c_int64),
        ("limit", c_int64),
        ("obtain", c_void_p),
        ("discard", c_void_p),
        ("raise_failure", Ref),  # given the size that could not be had
        ("pool", c_void_p * SIZE_CLASSES),
    )


class Buffer(Structure):
    """The header of a reference-counted block of memory.

    In a pool, `link` is the next free buffer. If `size_class` is FOREIGN, the memory is borrowed, and `link`
    is the Python object that owns it. A `capacity` of LENT then says that a plan may update it. If it is
    TRIMMED, the `capacity` is less than that of its class.

    If it has at least LISTED_FROM `bytes`, `first_listed` begins a list of the tensors that plans have made
    on it. A write can move those away: see `results.evict_parts`.
    """

    _fields_ = (
        *((name, c_int64) for name in ("references", "bytes", "size_class", "capacity")),
        ("link", c_void_p),
        ("heap", POINTER(Heap)),
        ("data", c_void_p),
        ("first_listed", c_void_p),
    )


class Mark(enum.IntFlag):
    """What a key says about a tensor beside its spec, in the low bits of the spec's address."""

    WATCHED = 1
    VARIABLE = 2
    TRAINABLE = 4


def element_code(dtype: DType) -> int:
    return ord(dtype.kind) << 8 | dtype.itemsize


class Spec(Object):
    """A tensor's dtype, shape, strides and device (see `storage.Spec`).

    An interned one has a `family`, a spec that stands for all with its dtype, device and loan. Its `words`
    are its sizes and then its strides, and `next` is the one after it in its bucket of `State.specs`. Any
    other has the `rank` 0.

    If it is interned and on the host, `stored` is the dtype in which NumPy can hold its elements, and
    `element_code` stands for their own dtype, unless NumPy lacks that. Otherwise those are 0.
    """

    _fields_ = (
        *((name, Ref) for name in ("dtype", "shape", "strides", "device", "loan", "tensor_type", "resolved")),
        ("family", c_void_p),
        ("rank", c_int64),
        ("words", Words),
        ("hash", c_int64),
        ("next", c_void_p),
        ("itemsize", c_int64),
        ("element_code", c_int64),
        ("stored", Ref),
    )


class Storage(Object):
    """A Tensor or Variable. Its `id` is 0 until a tape first watches it.

    `base` is null, or the Storage of which it is a slice, a reshape or another view. `view_count` is how many
    have this one as their base. They do not keep it alive: see `memory.link_view`.
    """

    _fields_ = (
        ("spec", Ref),
        ("buffer", POINTER(Buffer)),
        ("data", c_void_p),
        ("id", c_int64),
        ("weak_references", c_void_p),
        ("marks", c_int64),
        ("visit", c_int64),  # for a Variable: the call that last met it, and as which leaf
        ("base", c_void_p),
        ("view_count", c_int64),
        ("writer", c_int64),  # for a Variable: the number of the thread that holds it (see `holds.py`)
        ("next_writer", c_int64),  # and of the one that has been promised the next turn
        ("listed_at", POINTER(c_void_p)),  # null, or the link that points to it in its buffer's list
        ("next_listed", c_void_p),
        ("is_temporary", c_int64),  # while an operator may overwrite it (see `fast_path/slots.py`)
    )


class StepKind(enum.IntEnum):
    SERIAL = 0
    PARALLEL = 1
    CONTROL_FLOW = 2  # `kernel` is a whole loop or branch, which runs the plan's `inner_steps`
    HOST = 3  # `kernel` is a Python callable, and `params` are the `tasks` Results that it is given
    CALLBACK = 4  # The same, but it is first given a tuple of the plan's inputs, with None for a number.


class Step(Structure):
    """Runs `kernel`, and then `epilogue` if there is one, on each task."""

    _fields_ = (
        ("kernel", c_void_p),
        ("params", Words),
        ("epilogue", c_void_p),
        ("epilogue_params", Words),
        ("tasks", c_int64),
        ("kind", c_int64),
        ("stages", c_int64),  # as in `backend.target.CpuLaunch`
    )


class Commit(Structure):
    """A write to a Variable: from this `moment` on, this `input` has the buffer in `slot`.

    Moment 2n is when n steps have run, and 2n + 1 is when the next has ended too, even if it failed.
    """

    _fields_ = (("moment", c_int64), ("input", c_int64), ("slot", c_int64))


class Allocation(Structure):
    """A buffer that a plan needs. `donor` is 0, or the slot of an input to reuse if nothing else holds it."""

    _fields_ = (("bytes", c_int64), ("donor", c_int64), ("heap", POINTER(Heap)))


class Result(Structure):
    """A tensor at `offset` bytes from the address in `slot`, inside the buffer of the slot `owner`."""

    _fields_ = (("spec", Ref), ("owner", c_int64), ("slot", c_int64), ("offset", c_int64))


class Plan(Structure):
    """A plan, as the runner reads it.

    Steps find memory through a table of slots. Slot 0 points to where a kernel writes an error code and its
    detail. The inputs come next, then the allocations, then the subviews. `inner_steps` are those that
    control-flow kernels ask for. If `is_long` is set, the runner releases the GIL, unless the plan
    `reuses_inputs`: another thread must not read a buffer that is being updated in place.

    If other threads may run before it ends, it takes holds on the Variables that it writes, and `ends_hold`
    says for each commit whether it is the last of its Variable. Otherwise that is null.

    It can be cancelled only until the step `first_update` begins, which writes a Variable or such a buffer.
    """

    _fields_ = (
        ("input_count", c_int64),
        ("slot_count", c_int64),
        ("allocation_count", c_int64),
        ("allocations", POINTER(Allocation)),
        ("step_count", c_int64),
        ("steps", POINTER(Step)),
        ("inner_steps", POINTER(Step)),
        ("result_count", c_int64),
        ("results", POINTER(Result)),
        ("commit_count", c_int64),
        ("commits", POINTER(Commit)),
        ("ends_hold", Words),
        *((name, c_int64) for name in ("is_long", "reuses_inputs", "first_update", "needs_scratch")),
        ("raise_error", Ref),
        ("check_sizes", Words),  # for each error code, a size that its message may show
    )


class Code(enum.IntEnum):
    """An instruction of a size program. Each gives a new register, and its operands are `a`, `b` and `c`."""

    LAYOUT = 0  # word `b` of the spec of input `a`
    SCALAR = 1  # input `a`, which is a Python int
    NUMBER = 2  # the call's static int number `a`
    WITHIN = 3  # It declines the call unless register `a` is from `b` to `c`.
    ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, LESS, SELECT = range(4, 11)  # on registers


class Instruction(Structure):
    _fields_ = tuple([(name, c_int64) for name in ("code", "a", "b", "c")])


class SpecHole(Structure):
    """The word at `position` is to be the spec whose sizes and strides are the words from `layout` on."""

    _fields_ = (("position", c_int64), ("family", POINTER(Spec)), ("rank", c_int64), ("layout", c_int64))


RECENT_SIZES = 64


class Template(Structure):
    """A plan for symbolic sizes. An instance is a copy of its `words`, in which a `Plan` starts at `plan`.

    `pointers` has the positions of the words that are offsets into the copy, and `holes` pairs of a position
    and the register that fills it. `recent` has pairs of a hash of a call's sizes and a count of such calls.
    """

    _fields_ = (
        ("word_count", c_int64),
        ("words", Words),
        ("plan", c_int64),
        ("pointer_count", c_int64),
        ("pointers", Words),
        ("hole_count", c_int64),
        ("holes", Words),
        ("spec_count", c_int64),
        ("specs", POINTER(SpecHole)),
        ("constant_count", c_int64),
        ("constants", Words),
        ("instruction_count", c_int64),
        ("instructions", POINTER(Instruction)),
        ("recent", Words),
    )


# The error codes for a cancellation, a Python exception, a driver's error, and memory that a loop cannot get.
# A bounds check's is positive.
STOPPED, RAISED, DEVICE_FAILED, OUT_OF_MEMORY = -1, -2, -3, -4


class Control(Structure):
    """How Python steers one run of a plan.

    Setting `must_stop` cancels it. A plain store will do, since the runner reads nothing else that was
    written with it. `is_private` says that no other thread can reach what it updates, so it may release the
    GIL. Unless `mark` is null, `mark(marks, steps done)` is called before each step and after the last, for
    profiles.
    """

    _fields_ = (("must_stop", c_int64), ("is_private", c_int64), ("mark", c_void_p), ("marks", c_void_p))


class Accessor(enum.IntEnum):
    """How a guard gets its value from its `key` and from the value of the guard `source`."""

    ROOT = 0  # the key itself
    ARGUMENT = 1  # the call's argument at the position `source`
    CELL = 2
    ATTRIBUTE = 3
    ITEM = 4
    CONTAINS = 5  # key in source
    LENGTH = 6
    CODE = 7  # of a function
    CALL = 8  # key(source)


class Test(enum.IntEnum):
    """What a guard requires of its value."""

    NONE = 0  # It is only read, for later guards.
    SAME = 1  # It is the object at the address `expected`.
    EQUAL = 2  # It is that object, or else `compare(value)` is True.
    TYPE = 3  # Its class is at that address.
    ALIAS = 4  # It is the value of the guard whose index is `expected`.
    FAILS = 5  # Reading it raises.


class Guard(Structure):
    """One access to something that a function reads from outside, and a test of the value."""

    _fields_ = (
        ("accessor", c_int64),
        ("source", c_int64),
        ("owner", Ref),  # if it is not null, what to read from in place of the value of `source`
        ("key", Ref),
        ("test", c_int64),
        ("expected", c_int64),
        ("compare", Ref),
    )


class Saved(Structure):
    """A value that an entry of a tape keeps for the backward pass."""

    _fields_ = (("spec", Ref), ("buffer", POINTER(Buffer)), ("data", c_void_p), ("id", c_int64))


class LogEntry(Structure):
    """The header of one recorded call.

    The ids of its inputs follow, with 0 for one that this tape does not watch; then the ids of its outputs;
    and then its `Saved` values. `previous` is the offset of the entry before.
    """

    _fields_ = (
        ("pullbacks", Ref),
        *((name, c_int64) for name in ("input_count", "output_count", "saved_count", "previous")),
    )


class Log(Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64), ("capacity", c_int64), ("last", c_int64))


class IdBlock(Structure):
    """Which of the 64 ids from `64 * number` on are in a set."""

    _fields_ = (("number", c_int64), ("bits", c_int64))


class IdSet(Structure):
    _fields_ = (("blocks", POINTER(IdBlock)), ("capacity", c_int64), ("count", c_int64))


class Tape(Object):
    _fields_ = (("log", Log), ("watched", IdSet), ("variables", Ref), ("watches_accessed", c_int64))


class Recording(Structure):
    """How a call of a plan is put on a tape.

    `inputs` and `outputs` list which of the plan's inputs and results have their ids in the entry. The plan's
    last `saved_count` results are saved for the backward pass. For each, `saved` has the number of the input
    that it is, or -1.
    """

    _fields_ = (
        ("pullbacks", Ref),
        ("input_count", c_int64),
        ("inputs", Words),
        ("output_count", c_int64),
        ("outputs", Words),
        ("saved_count", c_int64),
        ("saved", Words),
    )


class Entry(Structure):
    """An entry of a dispatch cache: a plan, and the calls that it serves.

    `key` has `key_length` words for the arguments, and then those for the further leaves. `limits` has three
    words for each scalar whose range is restricted: the number of its leaf, its least value and its greatest.

    `passed` lists the guards whose values the call needs. If there is a `prologue`, it is called with those,
    and returns None to decline the call, or else a tuple of values in their place. The first `passed_leaves`
    values are leaves, and the `captures` come after them.

    `inputs` says which leaf each input of the plan is. `rebuild` makes the call's result from the prologue's
    tuple, if any, and the plan's results. It is null if the plan's only result is the call's. `views` has two
    words for each result that is a view of an input: the number of the result, and that of the input.

    An entry whose key is generalised has a `template` in place of a `plan`.
    """


Entry._fields_ = (
    ("owner", Ref),
    ("next", POINTER(Entry)),
    ("hash", c_int64),
    ("key", Words),
    ("key_length", c_int64),
    ("limit_count", c_int64),
    ("limits", Words),
    ("guard_count", c_int64),
    ("guards", POINTER(Guard)),
    ("passed_count", c_int64),
    ("passed", Words),
    ("passed_leaves", c_int64),
    ("prologue", Ref),
    ("captures", Ref),
    ("plan", POINTER(Plan)),
    ("template", POINTER(Template)),
    ("inputs", Words),
    ("rebuild", Ref),
    ("recording", POINTER(Recording)),
    ("view_count", c_int64),
    ("views", Words),
)


class Role(enum.IntEnum):
    """What a parameter is for, which decides what of its argument is in the key."""

    TREE = 0  # tensors, in any nesting; numbers are static
    OPERAND = 1  # a tensor, or a number that is passed at run time
    INDEX = 2  # operands and slices, alone or in a tuple
    STATIC = 3


MAX_SKIPPED = 62  # Only a position below this can be left out of keys.


class Callee(Object):
    """An op or a staged function.

    `roles` has two bits for each parameter, and `names` is their names. `skipped` has a bit for each position
    at which an argument, unless it is a tensor, is left out of the key, for guards to look at. If it is not
    zero, `names` has the keywords that are left out.
    """

    _fields_ = (
        ("vectorcall", c_void_p),
        ("buckets", POINTER(POINTER(Entry))),
        ("bucket_mask", c_int64),
        ("roles", c_int64),
        ("names", Ref),
        ("skipped", c_int64),
    )


MOST_STRETCHES = 16


class Stretch(Structure):
    """One thread's range of the tasks that are left. It is padded so that no two share a cache line."""

    _fields_ = (("next", c_int64), ("end", c_int64), ("padding", c_uint8 * 112))


class Workers(Structure):
    """The thread pool, and its one job."""

    _fields_ = (
        ("mutex", c_uint8 * 128),
        ("wake", c_uint8 * 128),
        *((name, c_int64) for name in ("wanted", "started", "sleeping", "is_busy", "generation", "is_open")),
        *((name, c_int64) for name in ("inside", "stretch_count")),
        ("parked", c_int64),  # how many workers sit out, to leave their cores to Python
        ("step", POINTER(Step)),
        ("slots", c_void_p),
        ("scratch", c_void_p),  # the caller's
        ("stretches", Stretch * MOST_STRETCHES),
    )


# The slots of the tensor types that call an op: name, CPython's slot number and operand count.
OPERATORS = (
    ("add", 7, 2),
    ("subtract", 36, 2),
    ("multiply", 29, 2),
    ("divide", 37, 2),
    ("floor_divide", 12, 2),
    ("remainder", 34, 2),
    ("pow", 33, 3),
    ("matmul", 75, 2),
    ("bitwise_and", 8, 2),
    ("bitwise_or", 31, 2),
    ("bitwise_xor", 38, 2),
    ("bitwise_left_shift", 28, 2),
    ("bitwise_right_shift", 35, 2),
    ("negative", 30, 1),
    ("positive", 32, 1),
    ("abs", 6, 1),
    ("bitwise_invert", 27, 1),
    ("getitem", 5, 2),
)
# CPython's slot numbers for `+=` and the other in-place forms of those.
IN_PLACE_SLOTS = {
    "add": 14,
    "subtract": 23,
    "multiply": 18,
    "divide": 24,
    "floor_divide": 16,
    "remainder": 21,
    "pow": 20,
    "matmul": 76,
    "bitwise_and": 15,
    "bitwise_or": 19,
    "bitwise_xor": 25,
    "bitwise_left_shift": 17,
    "bitwise_right_shift": 22,
}
CONVERSION_SLOTS = {"bool": 9, "float": 11, "index": 13, "int": 26}
COMPARISONS = "less", "less_equal", "equal", "not_equal", "greater", "greater_equal"  # in CPython's order


class State(Structure):
    """The core's globals. The GIL protects all but `workers` and `spare_stack`.

    The threads with numbers below `first_thread` are gone, as after a fork, and their holds do not count.
    """

    _fields_ = (
        ("tensor_type", Ref),
        ("storage_type", Ref),
        ("expanders", Ref),  # type: None to key its objects by identity, or what replaces one, given its role
        ("numpy_integer", Ref),
        ("lent_specs", Ref),  # for each layout of NumPy's arrays, what `find_lent_spec` gave
        ("find_lent_spec", Ref),
        ("expand_numpy", Ref),  # the expander for an array that is not lent
        ("new_array", c_void_p),  # NumPy's PyArray_NewFromDescr
        ("texts", Ref),
        ("miss_name", Ref),
        ("operator_miss_name", Ref),
        ("set_item", Ref),
        ("item_updates", Ref * 2),  # the ops for `x[index] = value`: on a Tensor, and on a Variable
        ("find_reusing_op", Ref),
        ("list_families", Ref * 2),  # for a list that is an operand: of ints, and of floats
        ("array_type", Ref),
        ("check_in_place", Ref),
        ("operators", Ref * (len(OPERATORS) + len(COMPARISONS))),
        ("mode_key", c_int64),
        ("is_all_slow", c_int64),
        ("scratch_key", c_int64),
        *((name, c_int64) for name in ("thread_key", "first_thread", "last_thread")),
        ("calls", c_int64),
        ("last_id", c_int64),
        ("free_tensors", POINTER(Storage)),
        ("free_tensor_count", c_int64),
        ("live_bytes", c_int64),
        ("allocated_bytes", c_int64),
        ("heap", Heap),
        ("workers", Workers),
        ("spare_stack", c_int64),  # see `stack.py`
        ("specs", c_void_p * SPEC_BUCKETS),
    )
