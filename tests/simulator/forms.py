"""The table of instructions: a pattern for each form of opcode, and the function that decodes it."""

import functools
import re

from simulator.errors import Rejected

INTEGER = r"([su](?:16|32|64))"
BITS = r"(b(?:16|32|64))"
FLOAT = r"(f32|f64)"
WORD = r"([bsu](?:16|32|64)|f32|f64)"

REASONS = {
    r".*\.(approx|ftz|full)\b.*": "it is not exactly rounded",
    r"(add|sub|mul)(\.sat)?\.b?f\d+(x2)?": "without .rn, ptxas may fuse it into an fma",
}

_FORMS = []


def form(pattern):
    """Register `decode(d, *groups)`, which emits into the Decoder `d`. A dot in the pattern is a dot."""

    def register(decode):
        _FORMS.append((re.compile(pattern.replace(".", r"\.")), decode))
        return decode

    return register


@functools.cache
def find(opcode):
    for pattern, decode in _FORMS:
        if found := pattern.fullmatch(opcode):
            return decode, found.groups()
    reasons = (reason for pattern, reason in REASONS.items() if re.fullmatch(pattern, opcode))
    raise Rejected(next(reasons, "unknown opcode, or unknown modifiers for it"))
