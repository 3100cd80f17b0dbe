"""What every Tensor and Variable is made of: a spec, a reference-counted buffer and an id.

`Storage` is their base class, and its objects have the layout of `native.structs.Storage`. `arrays.py`
converts them to and from NumPy on any device.
"""

from __future__ import annotations

import functools
from typing import Literal, TypeAlias

from agog.ir.dtypes import DType, bf16
from agog.ir.types import Shape, TensorType
from agog.runtime.devices.device import CPU, Device
from agog.runtime.errors import raise_memory_error
from agog.runtime.native import loader, structs
from agog.runtime.native.classes import DEALLOC, OBJECT, SIZE, SLOT, WORD, native_class

POOL_LIMIT = 256 << 20  # bytes of the host's free buffers

# What a call may do with the memory of a NumPy array that is passed to it.
LoanKind: TypeAlias = Literal["to read", "to write"]


@native_class(
    structs.Spec,
    {DEALLOC: "destroy_spec"},
    [
        *((name, SLOT, name, False) for name in ("dtype", "shape", "strides", "device", "loan")),
        ("_type", OBJECT, "tensor_type", False),
        ("_resolved", OBJECT, "resolved", False),
        *((f"_{name}", WORD, name, False) for name in ("itemsize", "element_code", "stored")),
    ],
)
class Spec:
    """A tensor's dtype, shape, strides and device. Specs are interned, so the fast path compares addresses.

    Two kinds match no plan, and so always lead to the slow path. A tensor in a trace has a spec with no
    device. A tensor whose value is still being computed has a `pending()` copy of its spec, whose `resolved`
    is the real one.

    A tensor on the memory of a NumPy array that is passed to a call has a `loan`.
    """

    _type: TensorType | None
    _resolved: Spec | None
    _itemsize: int
    _element_code: int
    _stored: int

    def __init__(
        self, dtype: DType, shape: Shape, strides: Shape, device: Device | None, loan: LoanKind | None = None
    ) -> None:
        self.loan = loan
        self.dtype, self.shape, self.strides, self.device = dtype, shape, strides, device

    @property
    def type(self) -> TensorType:
        if (found := self._type) is None:
            found = self._type = TensorType(self.dtype, self.shape)
        return found

    @property
    def resolved(self) -> Spec:
        return self._resolved or self

    def pending(self) -> Spec:
        twin = Spec(self.dtype, self.shape, self.strides, self.device)
        twin._resolved = self._resolved or self
        return twin


@functools.cache
def family_of(dtype: DType, device: Device | None, loan: LoanKind | None) -> Spec:
    """What stands for all the specs with these, whatever their shapes. It is never freed."""
    family: Spec = loader.immortal(Spec(dtype, (), (), device, loan))
    family._itemsize = dtype.itemsize
    if device is not None and device.is_host:
        family._stored = id(dtype.storage)
        family._element_code = 0 if dtype is bf16 else structs.element_code(dtype)
    return family


def spec_of(type: TensorType, device: Device | None = CPU, loan: LoanKind | None = None) -> Spec:
    """The interned spec."""
    spec: Spec = loader.intern_spec(family_of(type.dtype, device, loan), *type.shape, *type.layout)
    return spec


@native_class(
    structs.Storage,
    {DEALLOC: "destroy_storage"},
    [
        ("_spec", OBJECT, "spec", True),
        ("_address", WORD, "data", True),
        ("_id", WORD, "id", False),
        ("_marks", WORD, "marks", False),
        ("_writer", WORD, "writer", True),
        ("_next_writer", WORD, "next_writer", False),
        ("__weaklistoffset__", SIZE, "weak_references", True),
    ],
)
class Storage:
    """The native part of a Tensor or Variable.

    Tapes know values by `_id`, which is 0 until a tape needs it. An id is never reused, and a Variable keeps
    its own through every write.
    """

    _spec: Spec
    _address: int
    _id: int
    _marks: int
    _writer: int
    _next_writer: int


loader.set_object(loader.state, "storage_type", Storage)
loader.set_object(loader.state.heap, "raise_failure", loader.immortal(raise_memory_error))
loader.state.heap.limit = POOL_LIMIT
