"""IR text of version 2, which has symbolic sizes."""

import re

import pytest
from support import ROOT

import agog as ag
from agog.errors import IRError
from agog.frontend.cli.main import main
from agog.ir.sizes.substitution import Substitution
from agog.passes.validate_input import validate_input

PATH = ROOT / "tests/ir/samples/version2.ir"
SAMPLE = PATH.read_text()


def with_sizes(graph, *values):
    """The graph for these values of its symbols, or None if they fail a guard."""
    symbols = graph.inputs[0].shape[0].symbols
    sizes = Substitution(symbols, {x.number: n for x, n in zip(symbols.inputs, values, strict=True)})
    return sizes.apply(graph) if sizes.passes_guards() else None


@pytest.mark.parametrize("is_printed", [False, True])
def test_the_sample_keeps_its_meaning(is_printed):
    validate_input(graph := ag.ir.parse(str(ag.ir.parse(SAMPLE)) if is_printed else SAMPLE))
    assert str(graph).startswith("agog.ir version 2\nsize ?0 = example 11\n")
    fixed = with_sizes(graph, 2, 3)
    assert str(fixed).startswith("agog.ir version 1\nfunc")
    results = ag.from_ir(fixed)(ag.ones((2, 3)), ag.arange(3.0))
    assert [x.tolist() for x in results] == [[1] * 6, [[1, 2, 3]] * 2, [[0, 1], [2, 3]], 3, 2]
    assert not any(with_sizes(graph, *x) for x in [(1, 3), (2, 2), (2, 513), (100, 500)])


def chain(operation, count):
    """Sizes of which each is made from the one before."""
    lines = (f"size ?{at + 1} = {operation.format(f'?{at}')}\n" for at in range(8, 8 + count))
    return "".join(lines) + "guard ?1"


MALFORMED = [
    ("version 2\n", "version 1\n", "expected 'func'"),
    ("example 11", "example 1", "a symbol is at least 2"),
    ("example 11", "example 1.5", "expected an integer"),
    ("example 11", f"example {1 << 62}", "less than 2**62"),
    ("example 11", f"example {1 << 61}", "less than 2**62"),
    ("?3 = add", "?2 = add", "?2 is defined twice"),
    ("add ?1, -1", "add ?9, -1", "the size ?9 is not defined"),
    ("add ?1, -1", "power ?1, 2", "the operations on sizes are"),
    ("add ?1, -1", "add ?1, -20", "a size is negative"),
    ("from 3 to", "from 14 to", "the examples fail this guard"),
    ("%y: tensor<?1x", "%y: tensor<?99x", "the size ?99 is not defined"),
    ("shape = [?2]", "shape = [?4]", "the size must not change"),
    ("ag.reshape %x {shape = [?2]}", "ag.reduce_sum %x {axes = [?7]}", "axes cannot be a symbolic size"),
    ("?4} : tensor<i64>", "?4} : tensor<f32>", "must be an i64"),
    ("guard ?1", chain("multiply {0}, {0}", 60), "of degree 16"),
    (
        "guard ?1",
        "".join(f"size ?{at} = example 2\n" for at in range(9, 99)) + "guard ?1",
        "at most 64 symbols",
    ),
]


@pytest.mark.parametrize(("old", "new", "problem"), MALFORMED, ids=[x[-1] for x in MALFORMED])
def test_an_error_says_what_and_where(old, new, problem):
    with pytest.raises(IRError, match=rf"^line \d+, column \d+: .*{re.escape(problem)}"):
        ag.ir.parse(SAMPLE.replace(old, new, 1))


def test_a_product_of_sums_cannot_blow_up():
    lines = [f"size ?{2 * at} = example 2\nsize ?{2 * at + 1} = add ?{2 * at}, 1" for at in range(30)]
    shape = "".join(f"?{2 * at + 1}x" for at in range(30))
    with pytest.raises(IRError, match=r"^line .*at most 64 terms"):
        ag.ir.parse(
            "\n".join(["agog.ir version 2", *lines, f"func (%x: tensor<{shape}f32>) {{", "return", "}"])
        )


@pytest.mark.parametrize("new", ["size ?3 = example 12", "size ?9 = example 12\nsize ?3 = add ?9, 0"])
def test_each_symbol_must_come_from_an_input(new):
    with pytest.raises(IRError, match="must be a size of an input"):
        validate_input(ag.ir.parse(SAMPLE.replace("size ?3 = add ?1, -1", new)))


def test_whatever_size_is_changed_the_types_hold_wherever_the_guards_do():
    """The examples are equal, so that most of the changes fit them."""
    text, accepted = SAMPLE.replace("example 13", "example 11"), 0
    for match in re.finditer(r"\?\d", text):
        for new in "?0", "?1", "?5", "11":
            try:
                validate_input(graph := ag.ir.parse(text[: match.start()] + new + text[match.end() :]))
            except IRError:
                continue
            accepted += 1
            symbols = next(n for x in graph.inputs for n in x.shape if type(n) is not int).symbols
            for values in (2, 3), (3, 3), (11, 4), (4, 11), (11, 11), (20, 12):
                if (sizes := Substitution(symbols, dict(enumerate(values)))).passes_guards():
                    ag.ir.verify(sizes.apply(graph))
    assert accepted > 50


def test_it_is_checked_but_not_compiled_on_its_own(capsys):
    with pytest.raises(IRError, match="has symbolic sizes, which from_ir does not take"):
        ag.from_ir(SAMPLE)
    assert main(["opt", str(PATH)]) == 0 and "guard ?1 from 3 to 512" in capsys.readouterr().out
    assert main(["opt", str(PATH), "--emit", "buffers"]) == 1 and "not compiled" in capsys.readouterr().err
