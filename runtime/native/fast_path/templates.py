"""The fast path for sizes that have no plan of their own: it makes one from a template.

A key that has missed is *generalised*: the sizes are taken out of it, and it is looked up again. The entry
for such a key has a `Template`. Its size program checks the guards, and computes each word of the plan that
depends on a size. The plan is an *instance* that lasts for one call. `runtime/compile/templates.py` builds
templates.
"""

from __future__ import annotations

from ctypes import POINTER

from agog.backend.builder import Builder, Pointer, Value, routine
from agog.backend.system import libc
from agog.ir.dtypes import boolean, f64, i64
from agog.runtime.native import cpython
from agog.runtime.native.fast_path.keys import MAX_NUMBERS, KeyRef, Tag
from agog.runtime.native.fast_path.specs import intern_spec, mixed
from agog.runtime.native.structs import RECENT_SIZES, Code, Entry, Mark, Object, Ref, Spec, Template, Words

REPEATS = 256  # Sizes that come this often are sent to the slow path, which gives them an entry of their own.
_LARGEST = 1 << 60  # A larger number in a size program declines the call, well before any could overflow.
_MARKS = int(Mark.WATCHED | Mark.VARIABLE | Mark.TRAINABLE)
_WITH_A_WORD = Tag.STATIC_FLOAT, Tag.STATIC_INT, Tag.MOVING_SLICE, Tag.KEYWORD, Tag.TEXT, Tag.SCOPE


@routine(boolean, KeyRef, boolean)
def generalise(k: Builder, key: Pointer, is_op: Value) -> int:
    """Replace each spec in a key by its family and rank. An op's static ints move to the key's `numbers`."""
    at, leaf, words = k.local(i64, 0), k.local(i64, 0), key.words
    key.number_count = 0
    with k.repeat() as loop:
        loop.leave_if(at.value >= key.length)
        word = words[at.value]
        at.value += 1
        with k.when(is_op & ((word == Tag.STATIC_INT) | (word == Tag.MOVING_SLICE))):
            with k.when(key.field("number_count")[0] == MAX_NUMBERS):
                k.ret(False)
            key.numbers[key.number_count] = words[at.value]
            words[at.value - 1], words[at.value] = Tag.ANY_INT, word
            key.number_count += 1
        for tag in _WITH_A_WORD:
            at.value += (word == tag).astype(i64)
        leaf.value += ((word == Tag.FLOAT) | (word == Tag.INT) | (word == Tag.MOVING_SLICE)).astype(i64)
        with k.when(leaf.value < key.leaf_count), k.when(~key.leaves[leaf.value].storage.is_null):
            found = key.leaves[leaf.value]
            with k.when(word & ~_MARKS == found.word):
                spec = found.storage.spec.to(Spec)
                with k.when((spec.address != found.word) | spec.family.is_null):
                    k.ret(False)
                words[at.value - 1] = spec.family.address | word & _MARKS | spec.rank << 56
                at.value += 2 * (word & Mark.VARIABLE != 0).astype(i64)
                leaf.value += 1
    hashed = k.local(i64, 0)
    with k.loop(0, key.length) as each:
        hashed.value = mixed(hashed.value, words[each])
    key.hash = hashed.value
    return True


def _floor_divide(a: Value, b: Value) -> Value:
    """As Python's, but 0 for a divisor of 0."""
    divisor = (b == 0).select(1, b)
    quotient = a // divisor  # It rounds towards zero.
    is_above = (quotient * divisor != a) & ((a < 0) != (divisor < 0))
    return (b == 0).select(0, quotient - is_above.astype(i64))


@routine(boolean, POINTER(Entry), KeyRef, Words, inline=True)
def _compute(k: Builder, entry: Pointer, key: Pointer, registers: Pointer) -> Value:
    """Run the size program. False means that a guard failed, or that these sizes are due their own plan."""
    template, hashed = entry.template, k.local(i64, 1)
    libc.memcpy(k, registers, template.constants, 8 * template.constant_count)
    results, instructions = registers + template.constant_count, template.instructions
    with k.loop(0, template.instruction_count) as at:
        instruction, result = instructions[at], k.local(i64, 0)
        code, a, b, c = instruction.code, instruction.a, instruction.b, instruction.c
        with k.branch(code < Code.WITHIN) as (reading, computing):
            with reading:
                with k.when(code == Code.NUMBER):
                    result.value = key.numbers[a]
                with k.when(code == Code.SCALAR):
                    result.value = key.leaves[entry.inputs[a]].word
                with k.when(code == Code.LAYOUT):
                    leaf = key.leaves[entry.inputs[a]]
                    with k.when(leaf.storage.spec.address != leaf.word, likely=False):
                        k.ret(False)
                    result.value = leaf.storage.spec.to(Spec).words[b]
                hashed.value = (code == Code.SCALAR).select(hashed.value, mixed(hashed.value, result.value))
            with computing:
                x = registers[a]
                with k.when(code == Code.WITHIN), k.when((x < b) | (x > c)):
                    k.ret(False)
                with k.when(code == Code.MULTIPLY):
                    with k.when(
                        abs(x.astype(f64) * registers[b].astype(f64)) > float(_LARGEST), likely=False
                    ):
                        k.ret(False)
                    result.value = x * registers[b]
                for each, compute in (
                    (Code.ADD, lambda y: x + y),
                    (Code.DIVIDE, lambda y: _floor_divide(x, y)),
                    (Code.MINIMUM, x.minimum),
                    (Code.MAXIMUM, x.maximum),
                    (Code.LESS, lambda y: (x < y).astype(i64)),
                    (Code.SELECT, lambda y: (x != 0).select(y, registers[c])),
                ):
                    with k.when(code == each):
                        result.value = compute(registers[b])
        with k.when((result.value >= _LARGEST) | (result.value <= -_LARGEST), likely=False):
            k.ret(False)
        results[at] = result.value
    recent = template.recent + 2 * (hashed.value >> 40 & RECENT_SIZES - 1)
    count = (recent[0] == hashed.value).select(recent[1] + 1, 0)
    recent[0], recent[1] = hashed.value, (count < REPEATS).select(count, 0)
    is_rare: Value = count < REPEATS
    return is_rare


@routine(None, POINTER(Template), Words)
def free_instance(k: Builder, template: Pointer, words: Pointer) -> None:
    with k.loop(0, template.spec_count) as at:
        cpython.decref(k, words.to(Ref)[template.specs[at].position])
    libc.free(k, words)


@routine(boolean, POINTER(Entry), KeyRef)
def instantiate(k: Builder, entry: Pointer, key: Pointer) -> int:
    """Put the plan for this call in the key's `instance`, if the entry's template serves the call."""
    template = entry.template
    count = template.word_count
    words = libc.malloc(k, 8 * (count + template.constant_count + template.instruction_count)).to(i64)
    cpython.return_if_null(k, words, False)
    with k.when(~_compute(k, entry, key, registers := words + count)):
        libc.free(k, words)
        k.ret(False)
    libc.memcpy(k, words, template.words, 8 * count)
    pointers, holes = template.pointers, template.holes
    with k.loop(0, template.pointer_count) as at:
        words[pointers[at]] += words.address
    with k.loop(0, 2 * template.hole_count, 2) as at:
        words[holes[at]] = registers[holes[at + 1]]
    with k.loop(0, template.spec_count) as at:
        hole = template.specs[at]
        spec = intern_spec(k, hole.family, hole.rank, words + hole.layout)
        with k.when(spec.is_null, likely=False):
            free_instance(k, template, words)
            k.ret(False)
        words[hole.position] = spec.to(Object).address
    key.instance = words
    return True
