"""Writes and reads the file of a saved function, whose format `docs/deployment.md` states.

Nothing in a file is trusted. The checksum finds damage, and since anyone can compute one, `_checked` then
tests that each graph is valid and that the trees and the weights fit it.
"""

from __future__ import annotations

import hashlib
import json
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agog.frontend.models import files
from agog.frontend.saving import trees
from agog.frontend.saving.coverage import MAX_GRAPHS
from agog.frontend.saving.portability import needs_python
from agog.frontend.saving.served import specs_of
from agog.frontend.staging.signature import TensorSpec
from agog.ir import Graph, TensorType, ops, parse
from agog.ir.dtypes import c128, f64, u64
from agog.ir.sizes.substitution import sizes_in
from agog.ir.text.printer import to_text
from agog.passes.analysis.effects import final_values
from agog.passes.optimize.inline import inline_calls
from agog.passes.validate_input import validate_input

VERSION = 1
VERSION_KEY, IR_KEY, INTERFACE_KEY, CHECKSUM_KEY = "agog_function", "ir", "interface", "sha256"

# The roles of captures. A buffer is a Variable that is not trainable. The global random stream has no
# elements in a file, since a loaded function draws from that of its own process.
CONSTANT, PARAMETER, BUFFER, STREAM = "constant", "parameter", "buffer", "random"

Bytes = np.ndarray[Any, Any]
_Stored = Mapping[str, tuple[TensorType, Bytes]]


class Capture(NamedTuple):
    """An input of the graph that is not an argument. `data` has the bytes of its elements, row by row."""

    name: str
    role: str
    type: TensorType
    data: Bytes


@dataclass(frozen=True)
class SavedFunction:
    """What a file holds. A graph's inputs are the tensors among the `arguments`, and then the `captures`.

    The `graphs` differ in the sizes that they serve. With no None in a spec, there is one.

    `arguments` has a tree for each of the `parameters`. It and `results` are JSON, from `trees.encode`.
    """

    name: str
    graphs: list[Graph]
    parameters: list[str]
    arguments: Any
    results: Any
    captures: list[Capture]

    @property
    def specs(self) -> list[TensorSpec]:
        """Those of the tensors among the arguments."""
        return specs_of(self.graphs, len(self.graphs[0].inputs) - len(self.captures))


def _as_stored(type: TensorType) -> TensorType:
    """safetensors has no complex128, so that is stored as pairs of float64."""
    return TensorType(f64, (type.size, 2)) if type.dtype is c128 else type


def checksum(metadata: Mapping[str, str], stored: _Stored) -> str:
    names = sorted(stored)
    types = [[name, stored[name][0].dtype.name, stored[name][0].shape] for name in names]
    digest = hashlib.sha256(json.dumps([metadata[IR_KEY], metadata[INTERFACE_KEY], types]).encode())
    for name in names:
        digest.update(stored[name][1].data)
    return digest.hexdigest()


def write(path: str, saved: SavedFunction) -> None:
    interface = {
        "name": saved.name,
        "parameters": saved.parameters,
        "arguments": saved.arguments,
        "results": saved.results,
        "captures": [[x.name, x.role] for x in saved.captures],
    }
    metadata = {
        VERSION_KEY: str(VERSION),
        IR_KEY: "".join(to_text(graph, locations=True) for graph in saved.graphs),
        INTERFACE_KEY: json.dumps(interface),
    }
    stored = {x.name: (_as_stored(x.type), x.data) for x in saved.captures if x.role != STREAM}
    try:
        _checked(metadata, stored)  # IR text has limits, and a file that would not load must replace none.
    except ValueError as error:
        raise ValueError(f"cannot save {path}: {error}") from None
    arrays = {
        name: (type.dtype.name, data.view(type.dtype.storage).reshape(type.shape))
        for name, (type, data) in stored.items()
    }
    files.write(path, arrays, metadata | {CHECKSUM_KEY: checksum(metadata, stored)})


def read(path: str) -> SavedFunction:
    stored, metadata = files.read(path)
    try:
        _check_integrity(metadata, stored)
        return _checked(metadata, stored)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _check_integrity(metadata: Mapping[str, str], stored: _Stored) -> None:
    if metadata.keys().isdisjoint([VERSION_KEY, INTERFACE_KEY]):
        raise ValueError("it holds only tensors, and no function. Read it with ag.load")
    version = metadata.get(VERSION_KEY, "")
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(f"its function was saved in format {version}, by a newer agog")
    if version != str(VERSION) or not metadata.keys() >= {IR_KEY, INTERFACE_KEY, files.VERSION_KEY}:
        raise ValueError("it is damaged: its metadata is incomplete")
    if metadata.get(CHECKSUM_KEY) != checksum(metadata, stored):
        raise ValueError("it is damaged or was edited: its checksum does not match")


def _checked(metadata: Mapping[str, str], stored: _Stored) -> SavedFunction:
    texts = re.split(r"(?<=\n)(?=agog\.ir version)", metadata[IR_KEY], maxsplit=MAX_GRAPHS)
    if len(texts) > MAX_GRAPHS:
        raise ValueError(f"it has more than {MAX_GRAPHS} graphs")
    graph = (graphs := list(map(_graph, texts)))[0]
    try:
        interface = json.loads(metadata[INTERFACE_KEY])
    except (ValueError, RecursionError):
        interface = None
    match interface:
        case {
            "name": str(name),
            "parameters": list(parameters),
            "arguments": {"tuple": list(items)} as arguments,
            "results": results,
            "captures": list(listed),
        } if len(items) == len(parameters) and _are_names(parameters):
            pass
        case _:
            raise ValueError("the description of its interface is malformed")
    count, result_count = trees.decode(arguments)[1], trees.decode(results)[1]
    if (count + len(listed), result_count) != (len(graph.inputs), len(graph.outputs)):
        raise ValueError(
            f"its graph has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, but its interface "
            f"has {count + len(listed)} and {result_count}"
        )
    if sizes_in([x.shape for each in graphs for x in each.inputs[count:]]):
        raise ValueError("its graph takes a capture with a symbolic size")
    if any(_outline(each, count) != _outline(graph, count) for each in graphs):
        raise ValueError("its graphs differ in their inputs or outputs")
    captures = [
        _capture(entry, x.type, stored) for entry, x in zip(listed, graph.inputs[count:], strict=True)
    ]
    names = [x.name for x in captures if x.role != STREAM]
    if sorted(names) != sorted(stored) or len(captures) - len(names) > 1:
        raise ValueError("its tensors are not those that its interface lists")
    written = (at for each in graphs for at in final_values(inline_calls(each)))
    if any(at < count or captures[at - count].role == CONSTANT for at in written):
        raise ValueError("its graph writes an input that is no Variable")
    return SavedFunction(name, graphs, parameters, arguments, results, captures)


def _outline(graph: Graph, count: int) -> object:
    """What all the graphs of a function with this many arguments have in common."""
    arguments = [(x.dtype, len(x.shape)) for x in graph.inputs[:count]]
    return arguments, [x.type for x in graph.inputs[count:]], len(graph.outputs)


def _are_names(parameters: list[Any]) -> bool:
    are_valid = all(type(x) is str and x.isidentifier() and not keyword.iskeyword(x) for x in parameters)
    return are_valid and len(set(parameters)) == len(parameters)


def _graph(text: str) -> Graph:
    try:
        validate_input(graph := parse(text))
    except ValueError as error:
        raise ValueError(f"its IR text is not valid: {error}") from None
    for op in filter(needs_python, ops.all_ops(graph)):
        raise ValueError(f"its graph has the op {op.name}, which a saved function cannot hold")
    return graph


def _capture(entry: Any, type: TensorType, stored: _Stored) -> Capture:
    match entry:
        case [str(name), str(role)] if role == STREAM and type == TensorType(u64, ()):
            return Capture(name, role, type, np.empty(0, np.uint8))
        case [str(name), str(role)] if role in (CONSTANT, PARAMETER, BUFFER) and name in stored:
            if stored[name][0] != _as_stored(type):
                raise ValueError(f"its graph takes {name!r} as {type}, but that is {stored[name][0]}")
            return Capture(name, role, type, stored[name][1])
    raise ValueError(f"its interface lists the capture {str(entry)[:60]}, which it does not hold")
