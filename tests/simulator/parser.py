"""PTX text to a tree of declarations and statements. What the instructions mean is not its concern."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from simulator.errors import Rejected
from simulator.values import TYPES

NAME = r"(?:[A-Za-z][\w$]*|[_$%][\w$]+)"
OLDEST_VERSIONS = {70: 60, 75: 63, 80: 70, 86: 71, 89: 78, 90: 78, 100: 86, 120: 87}  # by target

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
SPACE = re.compile(r"\s*")
HEADER = re.compile(r"\.version (\d)\.(\d)\s+\.target sm_(\d+)(a?)\s+\.address_size 64\b")
LINKAGE = r"(?:\.(?:visible|weak)\s+)?"
FUNCTION = re.compile(rf"{LINKAGE}\.(entry|func)\s+(?:\(([^)]*)\)\s*)?({NAME})\s*(?:\(([^)]*)\))?")
BOUND = re.compile(r"\.(maxntid|reqntid|minnctapersm|maxnreg)\s+(\d+(?:\s*,\s*\d+){0,2})")
VARIABLE = re.compile(
    rf"{LINKAGE}(?P<extern>\.extern\s+)?\.(?P<space>global|const|shared|local|param)\s+"
    r"(?:\.align\s+(?P<align>\d+)\s+)?\.(?P<type>[bsu](?:8|16|32|64)|f32|f64)\s+"
    r"(?:\.ptr\s+(?:\.global\s+)?\.align\s+\d+\s+)?"
    rf"(?P<name>{NAME})(?:\[(?P<count>\d*)\])?\s*(?:=\s*\{{?(?P<initial>[^;{{}}]*)\}}?)?"
)
REGISTERS = re.compile(r"\.reg\s*\.(pred|[bsuf](?:16|32|64)|f16x2)\s+([^;]+);")
PRAGMA = re.compile(r'\.pragma\s+"(?:nounroll|used_bytes_mask \w+)"\s*;')
LABEL = re.compile(rf"({NAME}):(?!:)(?:\s*\.branchtargets\s([^;]*);)?")
INSTRUCTION = re.compile(rf"(?:@(!?{NAME})\s+)?([a-z][\w.:]*)([^;]*);")
OPERAND = re.compile(r"\s*(\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+)\s*(?:,(?=\s*\S)|$)")
OPEN, CLOSE, SEMICOLON = map(re.compile, (r"\{", r"\}", ";"))
LITERAL = re.compile(r"(-?(?:0|[1-9]\d*|0[xX][\da-fA-F]+))U?|0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")


class Declaration(NamedTuple):
    space: str
    name: str
    size: int | None  # None for dynamic shared memory
    align: int
    initial: bytes


class Registers(NamedTuple):
    type: str
    names: list


class Label(NamedTuple):
    name: str
    targets: list | None  # of a jump table


class Instruction(NamedTuple):
    line: int
    guard: str | None
    opcode: str
    operands: list

    def __str__(self):
        return f"line {self.line} `{self.opcode} {', '.join(self.operands)}".rstrip() + "`"


class Function(NamedTuple):
    name: str
    is_entry: bool
    results: list
    parameters: list
    bounds: dict
    body: list  # of the four kinds above, and of lists for nested scopes


@dataclass
class Source:
    version: int  # 70 for 7.0
    target: int
    is_specific: bool  # as for sm_90a, whose code runs on no later GPU
    variables: list = field(default_factory=list)
    functions: dict = field(default_factory=dict)


class Scanner:
    def __init__(self, text):
        self.text = COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
        self.at, self.line = 0, 1
        self._advance(0)

    def _advance(self, end):
        end = SPACE.match(self.text, end).end()
        self.line += self.text.count("\n", self.at, end)
        self.at = end

    def take(self, pattern):
        if found := pattern.match(self.text, self.at):
            self._advance(found.end())
        return found

    def expect(self, pattern, what):
        if found := self.take(pattern):
            return found
        rest = self.text[self.at :].partition("\n")[0]
        raise Rejected(f"expected {what}, found {f'`{rest}`' if rest else 'the end'}")


def items(text):
    """Those of a list with commas, which may be in brackets."""
    return [item.strip() for item in text.strip("{}()").split(",") if item.strip()]


def literal(text):
    """The bits of a number, and its width if it is a float. None if the text is no number."""
    if not (found := LITERAL.fullmatch(text)):
        return None
    return (int(found[1], 0), None) if found[1] else (int(text[2:], 16), 4 * len(text[2:]))


def parse(text):
    scanner = Scanner(text)
    try:
        return _source(scanner)
    except Rejected as error:
        raise Rejected(f"line {scanner.line}: {error}") from None


def _source(scanner):
    *numbers, suffix = scanner.expect(HEADER, ".version, .target and .address_size 64").groups()
    major, minor, target = map(int, numbers)
    source = Source(10 * major + minor, target, bool(suffix))
    if source.version < OLDEST_VERSIONS.get(target, math.inf):
        raise Rejected(f"PTX {major}.{minor} has no target sm_{target}")
    while scanner.at < len(scanner.text):
        if not (found := scanner.take(FUNCTION)):
            source.variables.append(_declaration(scanner.expect(VARIABLE, "a function or a variable")))
            scanner.expect(SEMICOLON, "a semicolon")
        elif not scanner.take(SEMICOLON):
            if found[3] in source.functions:
                raise Rejected(f"{found[3]} is defined twice")
            source.functions[found[3]] = _function(scanner, *found.groups(""))
    return source


def _function(scanner, kind, results, name, parameters):
    results, parameters = ([_parameter(item) for item in items(text)] for text in (results, parameters))
    bounds = {}
    while bound := scanner.take(BOUND):
        bounds[bound[1]] = (*map(int, items(bound[2])), 1, 1)[:3]
    if "maxntid" in bounds and "reqntid" in bounds:
        raise Rejected(".maxntid and .reqntid exclude each other")
    scanner.expect(OPEN, "a function's body")
    return Function(name, kind == "entry", results, parameters, bounds, _body(scanner))


def _parameter(text):
    if not (found := VARIABLE.fullmatch(text)) or found["space"] != "param":
        raise Rejected(f"expected a parameter, found `{text}`")
    return _declaration(found)


def _declaration(found):
    space, name, size = found["space"], found["name"], TYPES[found["type"]].itemsize
    is_dynamic = found["count"] == ""
    if bool(found["extern"]) != is_dynamic or (is_dynamic and space != "shared"):
        raise Rejected(f"{name} is external or has no size")
    total = None if is_dynamic else size * int(found["count"] or 1)
    numbers = [literal(item) for item in items(found["initial"] or "")]
    if numbers and (None in numbers or space not in ("global", "const") or size * len(numbers) > total):
        raise Rejected(f"{name} cannot have this initialiser")
    initial = b"".join((bits % 256**size).to_bytes(size, "little") for bits, _ in numbers)
    return Declaration(space, name, total, int(found["align"] or size), initial)


def _body(scanner):
    body = []
    while True:
        line = scanner.line
        if found := scanner.take(LABEL):
            body.append(Label(found[1], found[2] and items(found[2])))
        elif found := scanner.take(INSTRUCTION):
            body.append(Instruction(line, found[1], found[2], _operands(found[3].rstrip())))
        elif found := scanner.take(REGISTERS):
            body.append(Registers(found[1], [name for item in items(found[2]) for name in _numbered(item)]))
        elif found := scanner.take(VARIABLE):
            body.append(_declaration(found))
            scanner.expect(SEMICOLON, "a semicolon")
        elif scanner.take(OPEN):
            body.append(_body(scanner))
        elif not scanner.take(PRAGMA):
            scanner.expect(CLOSE, "a known directive or an instruction")
            return body


def _numbered(text):
    found = re.fullmatch(r"(.+)<(\d+)>", text)
    return [f"{found[1]}{number}" for number in range(int(found[2]))] if found else [text]


def _operands(text):
    operands, at = [], 0
    while at < len(text):
        if not (found := OPERAND.match(text, at)):
            raise Rejected(f"cannot read the operands `{text.strip()}`")
        operands.append(found[1])
        at = found.end()
    return operands
