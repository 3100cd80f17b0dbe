"""Stepping through frames: the operands that a hook sees are the real ones, and other tools keep working."""

import contextlib
import subprocess
import sys
import textwrap
import threading
import types

import pytest

import agog as ag
from agog.runtime.python import stepping
from agog.runtime.python.frames import Frame
from agog.runtime.python.instructions import instructions_of

X = ag.asarray([1.0, 2.0])


class Probe:
    """Its attribute `seen` is 1, unless a stepper that found the probe on the stack has replaced that."""

    seen = 1


class Replacing:
    def __init__(self):
        self._waiting = {}

    def enter(self, frame):
        return frame.f_code.co_filename == "probed.py"

    def step(self, frame, offset):
        if (last := self._waiting.pop(frame, None)) and last.next == offset:
            Frame(frame, last.next_height)[-1] = float("1000")
        instruction = instructions_of(frame.f_code).get(offset)
        if instruction and instruction.name == "seen" and type(Frame(frame, instruction.height)[-1]) is Probe:
            self._waiting[frame] = instruction


# Each adds `p.seen` to `total` once, with something else on the stack.
PLACES = {
    "arguments": "total += max(0, 0, p.seen, key=abs) + max(*[0], *(0, 0), **{})",
    "loops": "for _ in 'a':\n for _ in [0]: total += p.seen\nelse: pass",
    "after a loop": "for _ in 'ab':\n if total == 0: break\nwhile total: pass\ntotal += p.seen",
    "with": "with contextlib.nullcontext(), contextlib.nullcontext(): total += p.seen",
    "handler": "for _ in 'a':\n try: 1 / 0\n except ZeroDivisionError as e: total += p.seen",
    "finally": "with contextlib.suppress(OSError):\n try: raise OSError\n finally: total += p.seen",
    "group": "try: raise ExceptionGroup('', [OSError()])\nexcept* OSError: total += p.seen",
    "comprehensions": "total += sum({a: [p.seen for _ in 'b'][0] for a in 'a'}.values())",
    "generator": "def g():\n yield from [0]\n yield (yield 0) or p.seen\ntotal += sum(g())",
    "coroutine": "async def g(): return p.seen\ntry: g().send(None)\nexcept Exception as e: total += e.value",
    "short circuits": "total += (0 or 1 and (0 < 1 < 2 and p.seen)) if p else 0",
    "match": "match [p, {'k': 1}]:\n case [Probe() as q, {'k': 1}] if q: total += q.seen",
    "text": "total += float(f'{0:>{1}}{p.seen!r}')",
    "cells": "k = 0\ntotal += (lambda a=k: k + a + p.seen)()",
    "class": "class C: value = [0, p.seen][1]\ntotal += C.value",
    "many names": "if total: " + "; ".join(f"p.a{n} = g{n}" for n in range(300)) + "\ntotal += p.seen",
}


@pytest.mark.parametrize("body", PLACES.values(), ids=PLACES)
def test_a_hook_reads_and_replaces_operands(body):
    space = {"contextlib": contextlib, "Probe": Probe}
    exec(
        compile(f"def f(p):\n total = 0\n{textwrap.indent(body, ' ')}\n return total", "probed.py", "exec"),
        space,
    )
    for _ in range(20):  # so that CPython has specialised its instructions
        assert space["f"](Probe()) == 1
    with stepping.stepping(Replacing()):
        replaced = [space["f"](Probe()) for _ in range(20)]
    assert replaced == [1000] * 20 and space["f"](Probe()) == 1


def test_another_thread_is_not_stepped_through():
    f, results = eval(compile("lambda p: p.seen", "probed.py", "eval")), []
    with stepping.stepping(Replacing()):
        results.append(f(Probe()))
        (thread := threading.Thread(target=lambda: results.append(f(Probe())))).start()
        thread.join()
    assert results == [1000, 1]


def test_a_coverage_tool_still_sees_the_lines_of_a_staged_function():
    s, lines, outer = types.SimpleNamespace(t=0), [], sys.gettrace()

    def body(x):
        s.t += 1
        return x * s.t

    def trace(frame, event, _):
        if frame.f_code is body.__code__ and event == "line":
            lines.append(frame.f_lineno - frame.f_code.co_firstlineno)
        return trace if frame.f_code is body.__code__ else None

    f = ag.function(body)
    sys.settrace(trace)
    try:
        results = [f(X)[0].item() for _ in range(4)]
        assert sys.gettrace() is trace
    finally:
        sys.settrace(outer)
    assert results == [1, 2, 3, 4] and lines == [1, 2, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["breakpoint()", "import pdb; pdb.set_trace()"])
def test_a_debugger_stops_in_a_staged_function_and_hides_no_store(start, tmp_path):
    (script := tmp_path / "script.py").write_text(
        textwrap.dedent(f"""
        import agog as ag
        log = []
        def helper(x):
            log.append("helper")
            return x * 2
        @ag.function
        def f(x):
            {start}
            y = helper(x)
            log.append("body")
            log.append("end")
            return y
        print("result", [f(ag.ones(())).item() for _ in range(3)], len(log))
        """)
    )
    commands = "until 10\nstep\nnext\nwhere\nup\np x.shape, 'here'\nnext\ncontinue\n"
    done = subprocess.run(
        [sys.executable, script], input=commands, capture_output=True, text=True, check=True
    )
    assert "((), 'here')" in done.stdout and "result [2.0, 2.0, 2.0] 9" in done.stdout
