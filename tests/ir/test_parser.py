"""IR text: round trips, what people write by hand, and malformed text."""

import cProfile
import pstats
import re
import struct

import numpy as np
import pytest
from support import ROOT, assert_same_bits
from support.random_programs import ROUNDED, Case

import agog as ag
from agog.errors import IRError
from agog.ir import parse
from agog.ir.graph import PRIMITIVES
from agog.ir.text.printer import to_text

STAGES = "traced", "optimized", "fused", "buffers"
RELEASED = (ROOT / "tests/ir/samples/version1.ir").read_text()

SMALL = """agog.ir version 1
func @f(%0: tensor<2x3xf32>, %1: tensor<i64>) {
  %2 = ag.constant {value = 0.5} : tensor<2x3xf32>
  %3 = ag.multiply %0, %2 : tensor<2x3xf32>
  %4 = ag.slice %3, %1 {spans = [{axis = 1, size = 2, step = 1}]} : tensor<2x2xf32>
  return %4, %1
}
"""


def assert_round_trips(concrete):
    for stage in STAGES:
        for locations in False, True:
            text = concrete.ir(stage, locations=locations)
            assert to_text(parse(text), locations=locations) == text


@pytest.mark.parametrize("seed", range(100, 140))
def test_random_programs_round_trip_and_compute_the_same(seed):
    case = Case(seed)
    staged = ag.function(case.function())
    concrete = staged.trace(case.tensors, case.variables)
    assert_round_trips(concrete)
    parsed = ag.from_ir(concrete.ir(STAGES[seed % 2]))

    def call(tensors, variables):
        results = parsed(*tensors, *variables, *concrete.captures)
        return results if isinstance(results, tuple) else [results]

    case.compare(case.called(call, hold=False), case.called(staged, hold=False), ROUNDED)


def test_regions_effects_and_rules_round_trip():
    counts = ag.Variable(ag.zeros(50))
    clipped = ag.custom_gradient(lambda x: (x, lambda g: ag.clip(g, -1, 1)))

    def step(c, x):
        counts[0] = x[0]
        ag.debug.print('a "name"\n', x)
        return ag.cond(x[0] > 0, lambda: clipped(c) * [1, 2, 3], lambda: ag.cumsum(c)), ag.linalg.solve(
            ag.eye(3), x
        )

    def run(xs):
        c, ys = ag.scan(step, xs[0], xs)
        return ag.grad(lambda c: ag.while_loop(lambda c: c[0] < 9, ag.checkpoint(ag.exp), c).sum())(
            c
        ), ys @ xs + 1

    run.__name__ = "a name <with> spaces"
    with ag.name_scope('é"\\'):
        assert_round_trips(ag.function(run).trace(ag.ones((3, 3))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constants_keep_their_bits(dtype):
    info, (nan,) = np.finfo(dtype), struct.unpack("d", struct.pack("Q", 0xFFF8_1230_0000_0000))
    numbers = [
        0.1,
        -0.0,
        7.038531e-26,
        nan,
        -np.inf,
        *map(float, (info.max, info.smallest_subnormal, 1 + info.eps)),
    ]
    text = ag.function(lambda: [ag.asarray(x, dtype) for x in (numbers, *numbers)]).trace().ir("traced")
    whole, *singles = ag.from_ir(text)()
    expected = np.array(numbers).astype(dtype).tobytes()
    assert whole.numpy().tobytes() == b"".join(x.numpy().tobytes() for x in singles) == expected


def test_the_widest_integers_survive():
    rows = [([0, 2**64 - 1], ag.uint64), ([-(2**63), 2**63 - 1], ag.int64), ([True, False], ag.bool)]
    text = ag.function(lambda: [ag.asarray(*row) for row in rows]).trace().ir()
    assert [x.tolist() for x in ag.from_ir(text)()] == [row[0] for row in rows]


def test_the_released_text_still_runs_and_has_every_op():
    """The sample is of version 1, and must never change but to grow."""
    public = {name for name in PRIMITIVES if name.startswith("ag.")} - {"ag.external", "ag.host_call"}
    assert public == set(re.findall(r"ag\.\w+", RELEASED)), "add a new op to tests/ir/samples/version1.ir"
    x, counter = np.array([[0.5, 0.25], [0.25, 0.75]]), ag.Variable(3)
    graph = parse(RELEASED)
    found, expected = ag.from_ir(graph)(x, counter), ag.ir.interpreter.interpret(graph, [x, 3])
    for each, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, reference, rtol=1e-12, strict=True)
    assert counter.item() == 4 and found[0].tolist() == [[1, 0.5], [0.5, 1.5]]


SPELLINGS = {
    "CRLF": SMALL.replace("\n", "\r\n"),
    "CR": SMALL.replace("\n", "\r"),
    "a BOM": "\ufeff" + SMALL,
    "UTF-8 with a BOM": SMALL.encode("utf-8-sig"),
    "UTF-16": SMALL.encode("utf-16"),
    "tabs and no-break spaces": SMALL.replace("  ", "\t").replace(" = ", "\t=\xa0"),
    "comments": "// é\n" + SMALL.replace("\n", ' // a "note" }\n  # another\n') + "// the end",
    "blank lines": "\n\n" + SMALL.replace("\n", "  \n\n"),
    "no last line end": SMALL.strip(),
    "no header": SMALL.partition("\n")[2],
    "no spaces": SMALL.replace(", ", ",").replace(" = ", "=").replace(" : ", ":"),
    "spaces in types": SMALL.replace("2x3xf32", " 2 x 3 x f32 "),
    "lists over lines": SMALL.replace(", ", ",\n").replace("}]}", "},\n]}"),
    "names": SMALL.replace("%0", "%x").replace("%3", "%half.x_1"),
    "types left out": SMALL.replace("%2 : tensor<2x3xf32>", "%2").replace(" : tensor<2x2xf32>", ""),
    "defaults and other numerals": SMALL.replace(", step = 1", "").replace("0.5", "+5e-1"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_give_the_same_graph(name):
    assert str(parse(SPELLINGS[name])) == SMALL


MALFORMED = [
    ("version 1", "version 3", 1, 17, "up to version 2, not 3"),
    ("func", "fun", 2, 1, "expected 'func', but found 'fun'"),
    ("%1: tensor<i64>", "%0: tensor<i64>", 2, 30, "%0 is defined twice"),
    ("tensor<i64>", "tensor<i63>", 2, 34, "has no dtype"),
    ("tensor<i64>", "tensor<?xi64>", 2, 34, "is not a type"),
    ("tensor<i64>", "tensor<1 2xi64>", 2, 34, "is not a type"),
    ("tensor<i64>", f"tensor<{'1x' * 65}i64>", 2, 34, "at most 64 axes"),
    ("tensor<i64>", f"tensor<0x{2**30}x{2**30}xi64>", 2, 34, "fewer than 2**60"),
    ("0.5}", '"a"}', 3, 21, "value must be a number"),
    ("0.5}", f"{10**30}}}", 3, 29, "must fit in 64 bits"),
    ("0.5}", "0.5, value = 1}", 3, 34, "given twice"),
    ("0.5}", "0.5, axis = 1}", 3, 34, "has no attribute 'axis'"),
    ("0.5}", "[" * 100, 3, 38, "nested at most 8"),
    ("{value = 0.5} ", "", 3, 8, "lacks its value"),
    ("0.5} : tensor<2x3xf32>", "0.5}", 3, 8, "needs the type of its result"),
    ("ag.multiply %0, %2", "ag.iota {shape = [-2], steps = [1]}", 4, 8, "a size is negative"),
    ("ag.multiply", "ag.multipy", 4, 8, "Did you mean ag.multiply?"),
    ("%0, %2", "%0, %4", 4, 24, "%4 is not defined"),
    ("%0, %2", "%0, %1", 4, 8, "needs 2 operands of one type"),
    ("%0, %2", "%0 %2", 4, 23, "expected the end of the line"),
    ("%3 = ag", "%3, %9 = ag", 4, 12, "has 1 results, but 2 are named"),
    ("%2 : tensor<2x3xf32>\n", "%2\nregion () {\nreturn\n}\n", 5, 1, "takes no region"),
    ("size = 2", "size = true", 5, 25, "spans must be a list, each item an integer"),
    ("size = 2", "size = 4", 5, 8, "a span is longer than its axis"),
    ("tensor<2x2xf32>", "tensor<2x3xf32>", 5, 8, "gives tensor<2x2xf32>, not tensor<2x3xf32>"),
    ("  return %4, %1\n", "", 6, 1, "expected an op or 'return', but found '}'"),
    ("return %4,", "return %4;", 6, 12, "found ';'"),
    ("%1\n}\n", "%1\n", 7, 1, "found the end of the text"),
    ("%1\n}\n", "%1\n}\nfunc", 8, 1, "expected the end of the text"),
]


@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize(
    ("old", "new", "line", "column", "problem"), MALFORMED, ids=[x[-1] for x in MALFORMED]
)
def test_an_error_says_what_and_where(old, new, line, column, problem, ending):
    with pytest.raises(IRError, match=f"^line {line}, column {column}: .*{re.escape(problem)}") as caught:
        parse(SMALL.replace(old, new, 1).replace("\n", ending))
    assert (caught.value.line, caught.value.column) == (line, column)


def nested(depth):
    return "func () {\n" + "ag.call\nregion () {\n" * depth + "return\n}\n" * (depth + 1)


def test_limits():
    assert ag.from_ir(nested(64))() == ()
    for text, problem in [
        (nested(10**5), "nested at most 64"),
        (" " * (64 << 20) + SMALL, "longer than the limit"),
        (b"func \xff", "line 1, column 6: the text is not valid UTF-8"),
        ("", "line 1, column 1: expected 'func'"),
    ]:
        with pytest.raises(IRError, match=problem):
            parse(text)


def test_an_op_without_a_location_gets_its_line():
    assert [str(op.location) for op in parse(SMALL, file="a.ir").ops] == ["a.ir:3", "a.ir:4", "a.ir:5"]


def test_ten_times_the_text_makes_ten_times_the_calls():
    def calls(count):
        adds = "".join(f"%{n + 1} = ag.add %{n}, %0 : tensor<f32>\n" for n in range(count))
        with cProfile.Profile() as profile:
            parse(f"func (%0: tensor<f32>) {{\n{adds}return {', '.join(['%0'] * count)}\n}}")
        return pstats.Stats(profile).total_calls

    calls(1)
    assert 9 < calls(5000) / calls(500) < 10.1


def test_a_hand_edit_changes_the_result():
    text = ag.function(lambda x, y: x + y).trace(ag.ones(2), ag.ones(2)).ir()
    assert_same_bits(ag.from_ir(text.replace("ag.add", "ag.subtract"))([3, 4], [1, 1]), np.float32([2, 3]))
