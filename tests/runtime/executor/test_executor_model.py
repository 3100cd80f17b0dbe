"""Seeded random histories of an executor, checked against a model that has no threads.

Each history is deterministic: the executor's thread is held at a gate, and runs only when the history opens
it and waits. The histories differ in what is queued, read, cancelled and cleared in between.
"""

import contextlib
import random
import threading
from dataclasses import dataclass, field

import pytest
from support import PATIENCE, eventually

import agog as ag
from agog.errors import CancelledError
from agog.runtime.executor.futures import changed, resolve

PENDING = "pending"
MODULUS = 1009


@ag.function
def mix(v, x, index):
    """A write, then a check that may fail, then another write."""
    v.assign((v * 3 + x) % MODULUS)
    y = ag.stack([x, v])[index]
    v.assign_add(1)
    return y


@dataclass
class Cell:
    """A result: a number, the class of the error that poisoned it, or PENDING."""

    value: object


@dataclass
class Job:
    run: object  # gives the result from the inputs' values, or raises
    inputs: list
    manager: object
    result: Cell = field(default_factory=lambda: Cell(PENDING))


class Model:
    def __init__(self):
        self.queue, self.variables, self.log = [], [0, 0], []
        self.error, self.is_error_seen = None, False
        self.has_cancelled = self.is_held = self.is_shut_down = False

    def refusal(self, inputs, manager):
        if self.is_shut_down:
            return RuntimeError
        if manager and manager.is_cancelled:
            return CancelledError
        return self.error or next((x.value for x in inputs if isinstance(x.value, type)), None)

    def run(self):
        while self.queue and not self.is_held:
            job = self.queue.pop(0)
            values = [x.value for x in job.inputs]
            try:
                job.result.value = next((x for x in values if isinstance(x, type)), None) or job.run(*values)
            except (IndexError, KeyError) as error:
                job.result.value = self.error = type(error)
                for aborted in self.queue:
                    aborted.result.value = self.error
                self.queue, self.is_error_seen = [], False
            self.has_cancelled |= job.result.value is CancelledError

    def cancel(self, manager):
        for job in [job for job in self.queue if job.manager is manager]:
            job.result.value, self.has_cancelled = CancelledError, True
        self.queue = [job for job in self.queue if job.manager is not manager]


def outcome(call):
    try:
        return call()
    except (IndexError, KeyError, RuntimeError) as error:
        return type(error)


class History:
    def __init__(self, seed):
        self.rng, self.model, self.executor = random.Random(seed), Model(), ag.Executor()
        self.variables, self.log = [ag.Variable(0), ag.Variable(0)], []
        self.results = [(ag.asarray(number), Cell(number)) for number in (1, 2)]
        self.manager, self.gate = ag.CancellationManager(), threading.Event()
        self.seen = set()  # the kinds of outcome

    def pick(self):
        """Mostly a result that is not known to be poisoned."""
        healthy = [pair for pair in self.results if not isinstance(pair[1].value, type)]
        return self.rng.choice(healthy[-5:] if self.rng.random() < 0.9 else self.results)

    def expect(self, call, expected):
        assert outcome(call) == expected
        self.seen.add(expected if isinstance(expected, type) else "value")

    def submit(self, call, run, inputs):
        manager = self.manager if self.rng.random() < 0.3 else None
        job, refusal = Job(run, inputs, manager), self.model.refusal(inputs, manager)
        with ag.executor_scope(self.executor), manager.scope() if manager else contextlib.nullcontext():
            if refusal:
                self.model.is_error_seen |= refusal is self.model.error
                return self.expect(call, refusal)
            result = call()
        if isinstance(result, ag.Tensor):
            self.results.append((result, job.result))
        self.model.queue.append(job)
        self.settle()

    def pending(self):
        with changed:  # A node that is being started is for a moment neither queued nor started.
            return self.executor._pending

    def settle(self):
        self.model.run()
        if not self.model.is_held:
            eventually(lambda: not self.pending())

    # The steps

    def add(self):
        (x, a), (y, b) = self.pick(), self.pick()
        self.submit(lambda: x + y, lambda a, b: (a + b + 2**63) % 2**64 - 2**63, [a, b])

    def write(self):
        (x, a), number, values = self.pick(), self.rng.randrange(2), self.model.variables
        self.submit(lambda: self.variables[number].assign(x), lambda a: values.__setitem__(number, a), [a])

    def snapshot(self):
        number = self.rng.randrange(2)
        self.submit(self.variables[number].value, lambda: self.model.variables[number], [])

    def staged(self):
        (x, a), number, values = self.pick(), self.rng.randrange(2), self.model.variables
        index = self.rng.choice([0, 1] * 4 + [2])

        def run(a):
            values[number] = (values[number] * 3 + a) % MODULUS
            y = [a, values[number]][index]
            values[number] += 1
            return y

        self.submit(lambda: mix(self.variables[number], x, ag.asarray(index)), run, [a])

    def callback(self):
        (x, a), fails = self.pick(), self.rng.random() < 0.1

        def note(log, value):
            log.append(int(value))
            if fails:
                raise KeyError("from a callback")

        self.submit(lambda: ag.debug.callback(note, self, x), lambda a: note(self.model.log, a), [a])

    def append(self, value):
        self.log.append(value)

    def hold(self):
        if not self.model.is_held and not self.model.refusal([], None):
            self.gate = gate = threading.Event()
            with ag.executor_scope(self.executor):
                ag.debug.callback(lambda: gate.wait(PATIENCE))
            self.model.is_held = True

    def release(self):
        self.gate.set()
        self.model.is_held = False
        self.settle()

    def wait(self):
        self.gate.set()
        self.model.is_held = False
        self.model.run()
        self.expect(
            self.executor.wait, self.model.error or (self.model.has_cancelled and CancelledError) or None
        )
        self.model.is_error_seen, self.model.has_cancelled = True, False

    def clear(self):
        self.executor.clear_error()
        self.model.error, self.model.has_cancelled = None, False

    def cancel(self):
        self.manager.cancel()
        self.model.cancel(self.manager)
        if self.rng.random() < 0.8:
            self.manager = ag.CancellationManager()

    def shut_down(self):
        self.gate.set()
        self.model.is_held, self.model.is_shut_down = False, True
        self.model.run()
        self.expect(self.executor.shutdown, None if self.model.is_error_seen else self.model.error)
        self.model.is_error_seen = True

    def check(self, reads_poison=False):
        """To read a poisoned result is to see its error, which only the last check may do."""
        assert self.log == self.model.log
        assert self.pending() == len(self.model.queue) + self.model.is_held
        for x, cell in self.results if reads_poison else self.results[-8:]:
            if cell.value is PENDING:
                assert not resolve(x).is_done
            elif reads_poison or not isinstance(cell.value, type):
                self.expect(x.item, cell.value)
        if not self.model.queue:
            assert [v.item() for v in self.variables] == self.model.variables


STEPS = {"add": 5, "write": 3, "snapshot": 3, "staged": 5, "callback": 3}
STEPS |= {"hold": 4, "release": 1, "wait": 1, "clear": 2, "cancel": 2}


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_the_executor_follows_the_model(first_seed):
    seen = set()
    for seed in range(first_seed, first_seed + 30):
        history = History(seed)
        steps = history.rng.choices(list(STEPS), list(STEPS.values()), k=100)
        steps.insert(history.rng.randrange(85, 100), "shut_down")
        try:
            for number, step in enumerate([*steps, "shut_down"]):
                where = f"seed {seed}, step {number}: {step}"
                getattr(history, step)()
                history.check()
            history.check(reads_poison=True)
        except Exception as error:
            error.add_note(where)
            raise
        finally:
            history.gate.set()
        seen |= history.seen
    assert seen == {"value", IndexError, KeyError, CancelledError, RuntimeError}
