"""Writes reference.md from the records of the ops and passes: `python docs/generate_reference.py`.

An op's description is the comment above its record.
"""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

import agog.ir
from agog.ir import ops
from agog.ir.attributes import RESULT_TYPE
from agog.ir.graph import PRIMITIVES
from agog.ir.primitive import Kind, Primitive
from agog.passes.manager import ACCELERATOR_ONLY, CPU_ONLY, PIPELINE, all_passes, summary
from agog.passes.order import ORDER_RULES, TRANSFORMS
from agog.passes.scalar.pipeline import SCALAR_PASSES

PAGE = Path(__file__).with_name("reference.md")
DIALECTS = {
    "ag": "No op promotes or broadcasts.",
    "kernel": "This dialect is private, and may change.",
    "buffer": "This dialect is private, and may change.",
    "stack": "This dialect is private, and may change. It holds the undo log of a gradient.",
    "scalar": "This dialect is private, and may change. Its regions may use the values around them.",
}


def _comments() -> dict[Primitive, str]:
    found = {}
    for each in pkgutil.walk_packages(agog.ir.__path__, "agog.ir."):
        module = importlib.import_module(each.name)
        for comment, name in re.findall(r"(?m)^((?:# .*\n)+)(\w+)(?:: \w+)? =", inspect.getsource(module)):
            if isinstance(record := getattr(module, name), Primitive):
                found[record] = " ".join(line[2:] for line in comment.splitlines())
    return found


def _row(op: Primitive, comment: str | None) -> str:
    attributes = [name for name, kind in op.attributes.items() if kind is not RESULT_TYPE]
    if isinstance(op, ops.Reduction):
        comment = f"Folds these axes with `{op.combine}`, and drops them."
    assert comment, f"the record of {op} needs a comment above it, which is its entry in the reference"
    traits = {
        "view": op.kind is Kind.VIEW,
        "elementwise": op.kind is Kind.ELEMENTWISE,
        "host": isinstance(op, ops.HostFallback),
        "gradient": op.has_gradient
        or op in (ops.vjp, ops.primal)
        or (op.kind is Kind.CONTROL and op.name.startswith("ag.")),
        "effect": op.has_effect and op.name.startswith("ag."),
    }
    held = [name for name, holds in traits.items() if holds]
    return f"| `{op}` | {', '.join(attributes)} | {', '.join(held)} | {comment} |"


def _lines() -> Iterator[str]:
    comments = _comments()
    yield "# Ops and passes\n\n`python docs/generate_reference.py` writes this page from their records."
    for dialect, note in DIALECTS.items():
        records = [op for name, op in sorted(PRIMITIVES.items()) if name.startswith(dialect + ".")]
        plain = [op for op in records if op.kind is Kind.ELEMENTWISE and op not in comments]
        yield f"\n## The `{dialect}` dialect\n\n{note}\n"
        yield "| Op | Attributes | Traits | Meaning |\n|---|---|---|---|"
        yield from (_row(op, comments.get(op)) for op in records if op not in plain)
        if plain:
            yield "\nThe rest are elementwise, on operands of one type, and mean what they do in NumPy.\n"
            yield "| | Ops |\n|---|---|"
            for label, chosen in {
                "Exactly rounded, so they may be folded": [x for x in plain if x.is_exact and x.derivative],
                "The same, with no gradient": [x for x in plain if x.is_exact and not x.derivative],
                "Never folded": [x for x in plain if not x.is_exact],
            }.items():
                yield f"| {label} | {' '.join(f'`{op}`' for op in chosen)} |"
    yield "\n## Passes\n\n| Pass | Does |\n|---|---|"
    yield from (f"| `{name}` | {summary(apply)} |" for name, apply in all_passes().items())
    yield "\n| Stage | Is made by |\n|---|---|"
    yield from (f"| `{stage}` | {', '.join(names)} |" for stage, names in PIPELINE.items())
    yield "| `buffers` | bufferize and memory, which depend on the strides of a call |"
    yield f"| `scalar` | {', '.join(SCALAR_PASSES)}, on each loop or branch of a CPU's plan |"
    yield f"\nOnly the CPU runs {' and '.join(CPU_ONLY)}, and only a GPU {' and '.join(ACCELERATOR_ONLY)}."
    yield f"\nThe default pipeline keeps these rules. `{TRANSFORMS}` stands for autodiff and batching."
    yield "\n| Order | Because |\n|---|---|"
    yield from (f"| {rule} | {rule.reason} |" for rule in ORDER_RULES)


def page() -> str:
    return "\n".join(_lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
