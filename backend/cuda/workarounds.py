"""Rewrites the PTX instructions that NVIDIA's assembler is known to miscompile.

ptxas 13.0, and the driver that contains it, mishandle integer negation in two ways:

- For sm_90 and sm_100 they fuse `max(max(-x, y), z)`, or the same with `min`, into one instruction that drops
  the minus.
- They compute a 16-bit `neg` or `abs` in 32 bits and do not wrap it, so that -(-32768) compares as +32768.

An identity permutation of the result's bytes hides the negation from both rewrites. This is done on the PTX
text, because LLVM also makes negations of its own, as from `(x - y) - x`.
"""

from __future__ import annotations

import re

_NEG_32 = re.compile(r"neg\.s32\s+(%\w+), (%\w+);")
_NEG_OR_ABS_16 = re.compile(r"(neg|abs)\.s16\s+(%\w+), (%\w+);")


def hide_negations(ptx: str) -> str:
    ptx = _NEG_32.sub(r"\g<0> prmt.b32 \1, \1, 0, 0x3210;", ptx)
    return _NEG_OR_ABS_16.sub(
        r"{ .reg .b32 wide; cvt.s32.s16 wide, \3; \1.s32 wide, wide; "
        r"prmt.b32 wide, wide, 0, 0x3210; cvt.u16.u32 \2, wide; }",
        ptx,
    )
