"""Each op's record is complete, and an elementwise op is in every other place that it must be.

The messages say what to add where, for the author of a new op.
"""

import ast
import functools
import inspect
import re

import pytest
from support import ROOT
from support.op_table import ROWS

import agog as ag
from agog.backend import scalar
from agog.ir import TensorType, buffer, ops, parse
from agog.ir.attributes import INTEGER, STRING
from agog.ir.dtypes import c64, f32
from agog.ir.errors import IRError
from agog.ir.graph import PRIMITIVES
from agog.ir.primitive import Kind, Primitive
from agog.passes import stablehlo
from agog.passes.complexes.formulas import FORMULAS

BUILT_IN = [op for name, op in PRIMITIVES.items() if name.startswith(("ag.", "kernel.", "buffer."))]
ELEMENTWISE = [op for op in BUILT_IN if op.kind is Kind.ELEMENTWISE]


def names_of(chosen):
    return sorted(op.name for op in chosen)


def results_on(op, dtype):
    """Its result's type for each number of operands of this dtype that it accepts."""
    found = []
    for arity in range(1, 4):
        try:
            found.append(op.infer(*[TensorType(dtype, ())] * arity))
        except (IRError, TypeError):
            continue
    return found


@pytest.mark.parametrize("op", BUILT_IN, ids=str)
def test_an_op_declares_the_attributes_that_its_type_rule_takes(op):
    parameters = inspect.signature(op.infer).parameters.values()
    taken = {x.name: x.default is x.empty for x in parameters if x.kind is x.KEYWORD_ONLY}
    declared = {name: kind.is_required for name, kind in op.attributes.items()}
    assert declared == taken, (
        f"give the record of {op} `attributes=`, with a kind from ir/attributes.py for each"
    )


def test_two_ops_may_give_one_name_different_kinds():
    try:
        for name, kind in ("test.counted", INTEGER), ("test.named", STRING):
            Primitive(name, Kind.OTHER, lambda *, tag: [], attributes={"tag": kind})
        graph = parse('func () {\ntest.counted {tag = 1}\ntest.named {tag = "a"}\nreturn\n}')
        assert [op.attrs for op in graph.ops] == [{"tag": 1}, {"tag": "a"}]
        with pytest.raises(IRError, match="tag must be a string"):
            parse("func () {\ntest.named {tag = 1}\nreturn\n}")
    finally:
        del PRIMITIVES["test.counted"], PRIMITIVES["test.named"]


def test_a_buffer_op_has_the_attributes_of_the_op_that_it_runs():
    text = """func (%x: buffer<3xf32>) {
      buffer.procedure %x, %x {of = ag.cumulative_sum, axis = 0, reverse = true}
      return
    }"""
    (op,) = parse(text).ops
    assert op.primitive is buffer.procedure
    assert op.attrs == {"of": ops.cumulative_sum, "axis": 0, "reverse": True}
    with pytest.raises(IRError, match="has no attribute 'axis'"):
        parse(text.replace("cumulative_sum", "argsort"))
    with pytest.raises(IRError, match="lacks its axis"):
        parse(text.replace("axis = 0, ", ""))


def test_an_elementwise_op_on_floats_has_a_derivative():
    on_floats = [op for op in ELEMENTWISE if any(x.dtype.is_inexact for x in results_on(op, f32))]
    missing = names_of(op for op in on_floats if not op.has_gradient)
    assert on_floats and not missing, (
        f"the gradient of {missing} would silently be lost: give the record a rule"
    )


def test_an_elementwise_op_has_code_for_the_targets():
    # Passes remove all but the last, and each target emits its own index checks.
    markers = ops.gamma_draw, ops.kink, ops.scale_gradient, ops.stand_in, ops.tangent_error, ops.no_derivative
    elsewhere = {*markers, ops.from_parts, ops.real_part, ops.imag_part, ops.check_index}
    missing = names_of(set(ELEMENTWISE) - elsewhere - scalar.RULES.keys())
    assert not missing, f"add {missing} to RULES in backend/scalar.py, which the CPU and CUDA share"


def test_an_elementwise_op_can_be_exported():
    missing = names_of(set(ELEMENTWISE) - stablehlo.RULES.keys() - stablehlo.UNEXPORTABLE.keys())
    assert not missing, f"add {missing} to RULES in passes/stablehlo/functions.py or elementwise.py"


def test_an_elementwise_op_on_complex_numbers_can_be_split():
    # The passes in passes/complexes/ have a case for each of these.
    special = {ops.copy, ops.stand_in, ops.equal, ops.not_equal, ops.real_part, ops.imag_part}
    on_complex = {op for op in ELEMENTWISE if results_on(op, c64) and not op.is_partwise} - special
    missing = names_of(on_complex - FORMULAS.keys())
    assert on_complex and not missing, (
        f"add {missing} to FORMULAS in passes/complexes/formulas.py, or let the record take only real numbers"
    )


@functools.cache
def library_sources():
    paths = [x for folder in ("ops", "models", "science") for x in ROOT.glob(f"frontend/{folder}/**/*.py")]
    return {path: path.read_text("utf-8") for path in paths}


def test_an_elementwise_op_is_used_by_the_library():
    names = {name for text in library_sources().values() for name in re.findall(r"\bops\.(\w+)", text)}
    used = {x for name, x in vars(ops).items() if name in names and isinstance(x, Primitive)}
    only_in_transforms = {ops.stand_in, ops.no_derivative}
    missing = names_of(set(ELEMENTWISE) - only_in_transforms - used)
    assert not missing, f"no function emits {missing}: write one in frontend/ops/math/, like `exp`"


def elementwise_functions():
    """The names of the library's ops that are defined beside `add` and `exp`."""
    files = [
        library_sources()[ROOT / f"frontend/ops/math/{name}.py"] for name in ("elementwise", "transcendental")
    ]
    functions = [x for text in files for x in ast.parse(text).body if isinstance(x, ast.FunctionDef)]
    only_methods = {"copy", "to_device", "same_value"}
    return {x.name for x in functions if x.decorator_list and not x.name.startswith("_")} - only_methods


def test_an_elementwise_function_is_public():
    missing = sorted(elementwise_functions() - set(ag.__all__))
    assert "exp" in elementwise_functions()
    assert not missing, f"import {missing} in agog/__init__.py, and list it in `__all__` there"


def test_an_elementwise_function_is_compared_with_numpy():
    missing = sorted(elementwise_functions() - {row.name for row in ROWS})
    assert not missing, f"add a row for {missing} to ROWS in tests/support/op_table.py"


def test_a_record_takes_exactly_its_fields_and_never_changes():
    for values, named in (
        ((), {}),
        ((Kind.OTHER, None), {"is_exactt": True}),
        ((Kind.OTHER, None), {"kind": None}),
    ):
        with pytest.raises(TypeError, match="has the fields"):
            Primitive("ag.never_made", *values, **named)
    with pytest.raises(AttributeError, match="cannot be changed"):
        ops.add.is_exact = False
