"""A parsed module to kernels that can run: declarations, control flow, inlined calls and liveness."""

import itertools
import math
from dataclasses import dataclass

from simulator import accesses, arithmetic, atomics, conversions, copies, matrices, warpgroups, warps  # noqa: F401
from simulator.decoder import Block, Decoder
from simulator.errors import Fault, Rejected
from simulator.forms import find
from simulator.memory import Variable
from simulator.parser import Declaration, Instruction, Label, Registers, items, parse
from simulator.values import PRED, TYPES, U32

LIMITS = {"param": 4096, "shared": 48 << 10, "local": 512 << 10, "const": 64 << 10}  # in bytes
LONGEST_BLOCK = 64  # Dead registers are dropped between blocks, so this bounds the memory of a launch.


@dataclass(eq=False)
class Kernel:
    name: str
    bounds: dict
    parameters: list  # (offset, size) for each
    variables: list
    registers: list
    blocks: list
    origins: dict  # the instruction of each step
    has_cas: bool
    shared_limit: int = LIMITS["shared"]  # static and dynamic together

    def __post_init__(self):
        self.sizes = {
            space: sum(each.size or 0 for each in self.variables if each.space == space) for space in LIMITS
        }
        self.sizes["param"] = sum(self.parameters[-1]) if self.parameters else 0
        self.by_number = {variable.number: variable for variable in self.variables}


class Module:
    """Loading puts its global variables on the heap, and `unload` takes them off."""

    def __init__(self, text, heap, capability=math.inf):
        self.source, self._heap, self._globals = parse(text), heap, []
        if self.source.target > capability:
            raise Rejected(f".target sm_{self.source.target} is newer than the device, sm_{capability}")
        if self.source.is_specific and capability not in (self.source.target, math.inf):
            raise Rejected(f".target sm_{self.source.target}a does not run on sm_{capability}")
        try:
            self.variables = [self._place(*each) for each in enumerate(self.source.variables)]
            entries = [function for function in self.source.functions.values() if function.is_entry]
            self.kernels = {entry.name: _Loader(self).kernel(entry) for entry in entries}
        except Rejected:
            self.unload()
            raise

    def _place(self, number, declared):
        if declared.space in ("local", "param"):
            raise Rejected(f"{declared.name} must be declared in a function")
        if declared.space != "global":
            return Variable.declare(declared, number)
        region = self._heap.allocate(declared.size, declared.name, declared.align)
        self._globals.append(region)
        region.initialize(declared.initial)
        return Variable(*declared, number, region.address)

    def unload(self):
        self._heap.release(*self._globals)


class _Loader:
    def __init__(self, module):
        self.source, self.variables = module.source, list(module.variables)
        self.module_scope = {variable.name: variable for variable in module.variables}
        self.d = Decoder(self.source.version, self.source.target, self.source.is_specific)
        self.calls = []  # (name, the block to return to) for those being inlined

    def kernel(self, entry):
        d, parameters, end = self.d, [], 0
        d.scopes = [self.module_scope, {}]
        for declared in entry.parameters:
            offset = -(-end // declared.align) * declared.align
            self._define(declared.name, self._variable(declared, offset))
            parameters.append((offset, declared.size))
            end = offset + declared.size
        self._scope(entry.body)
        _find_live_registers(d.blocks)
        kernel = Kernel(
            entry.name, entry.bounds, parameters, self.variables, d.registers, d.blocks, d.origins, d.has_cas
        )
        for space, limit in LIMITS.items():
            if kernel.sizes[space] > limit:
                raise Rejected(
                    f"{entry.name} has {kernel.sizes[space]} bytes of {space} memory: over {limit}"
                )
        return kernel

    def _variable(self, declared, offset=0):
        if declared.space == "global":
            raise Rejected(f"{declared.name} must be declared outside functions")
        self.variables.append(Variable.declare(declared, len(self.variables), offset))
        return self.variables[-1]

    def _define(self, name, meaning):
        if self.d.scopes[-1].setdefault(name, meaning) is not meaning:
            raise Rejected(f"{name} is declared twice")

    def _scope(self, body):
        d = self.d
        d.scopes.append({})
        for label in body:
            if isinstance(label, Label):
                self._define(label.name, label.targets or Block())
        for statement in body:
            match statement:
                case Instruction():
                    self._instruction(statement)
                case Label(name, None):
                    d.fall_into(d.find(name))
                case Registers(type, names):
                    for name in names:
                        self._define(name, d.new_register(TYPES[type]))
                case Declaration("param", name):
                    self._define(name, accesses.Argument())
                case Declaration(_, name):
                    self._define(name, self._variable(statement))
                case list():
                    self._scope(statement)
        d.scopes.pop()

    def _instruction(self, instruction):
        d = self.d
        d.instruction = instruction
        try:
            if instruction.guard is None:
                self._unguarded(instruction.opcode)
            elif instruction.opcode == "bra":
                self._branch(instruction.guard, d.lookup(*d.operands(1), Block), after := Block())
                d.begin(after)
            else:
                self._branch(instruction.guard, guarded := Block(), after := Block())
                d.begin(guarded)
                self._unguarded(instruction.opcode)
                d.fall_into(after)
        except Rejected as error:
            raise Rejected(f"{instruction}: {error}") from None
        if len(d.block.steps) >= LONGEST_BLOCK:
            d.fall_into(Block())

    def _branch(self, guard, taken, other):
        targets = [taken, other] if guard[0] == "!" else [other, taken]
        self.d.leave(targets, self.d.source(guard.lstrip("!"), PRED))

    def _unguarded(self, opcode):
        d = self.d
        match opcode:
            case "bra" | "bra.uni":
                d.leave([d.lookup(*d.operands(1), Block)])
            case "brx.idx":
                index, table = d.operands(2)
                d.leave([d.lookup(name, Block) for name in d.lookup(table, list)], d.source(index, U32))
            case "ret" | "exit":
                d.operands(0)
                d.leave([self.calls[-1][1]] if self.calls and opcode == "ret" else [])
            case "trap":
                return d.emit(lambda g: _trap(g))  # A step of its own, so that it has a line.
            case "call" | "call.uni":
                return self._call()
            case _:
                decode, groups = find(opcode)
                return decode(d, *groups)
        d.begin(Block())

    def _call(self):
        d = self.d
        operands = d.operands(1, 2, 3)
        (name,) = [text for text in operands if text[0] != "("] or [None]
        callee = self.source.functions.get(name)
        if callee is None or callee.is_entry or name in dict(self.calls):
            raise Rejected(f"{name} is not a function of this module, or is recursive")
        given = [d.lookup(x, accesses.Argument) for text in operands if text != name for x in items(text)]
        names = [declared.name for declared in (*callee.results, *callee.parameters)]
        if len(given) != len(names):
            raise Rejected(f"{name} has {len(names)} results and parameters")
        outer, d.scopes = d.scopes, [self.module_scope, dict(zip(names, given, strict=True))]
        self.calls.append((name, Block()))
        self._scope(callee.body)
        d.fall_into(self.calls.pop()[1])
        d.scopes = outer


def _trap(g):
    raise Fault("trap", g.threads[0])


def _find_live_registers(blocks):
    """Only these need splitting and merging when threads diverge and meet."""
    live = {block: set(block.uses) for block in blocks}

    def after(block):
        return set(itertools.chain.from_iterable(live[target] for target in block.targets))

    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            if more := after(block) - block.defines - live[block]:
                live[block] |= more
                changed = True
    for block in blocks:
        block.live, block.dead = list(live[block]), list((live[block] | block.defines) - after(block))
