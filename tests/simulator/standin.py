"""The model of the driver as C functions, which any thread may call and no exception escapes."""

import _thread
import collections
import ctypes
import gc
import sys
import threading
import traceback

from agog.backend.system.process import at_fork
from agog.runtime.cuda.driver import FUNCTIONS
from simulator.driver import Driver
from simulator.errors import Refusal, Result

# What finalizers call. While Python shuts down these succeed without doing anything, and all others fail.
TIDYING = ("cuCtx", "cuMemFree", "cuModuleUnload", "cuEventDestroy", "cuStreamSynchronize")


class StandIn:
    """Has a C function for each name in FUNCTIONS.

    `problems` describes each misuse and fault, `modules` has the text of each module that was loaded, and
    `calls` counts by name. `driver.memory` and `driver.step_limit` may be changed at any time.
    """

    def __init__(self, devices=1, capability=(9, 0), memory=2 << 30):
        self.driver, self._lock = Driver(devices, capability, memory), threading.RLock()
        self.problems, self.modules, self.calls = [], self.driver.texts, collections.Counter()
        for name, parameters in FUNCTIONS.items():
            setattr(self, name, ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(self._callback(name)))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # Native code keeps the addresses for ever.
        lock = self._lock
        at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=self._forked)

    @property
    def allocated(self):
        """The bytes in use on all devices."""
        return sum(context.heap.used for context in self.driver.contexts)

    def recover(self):
        """Drop queued work and sticky errors. Returns the problems so far, and forgets them."""
        with self._lock:
            for context in self.driver.contexts:
                context.abandon()
                context.fault = None
            problems, self.problems[:] = list(self.problems), []
        return problems

    def _forked(self):
        self._lock._at_fork_reinit()
        self.driver.is_forked = self.driver.is_initialized

    def _callback(self, name):
        # The callback looks up no global before it knows that modules are still whole.
        method, is_finalizing = getattr(self.driver, name), sys.is_finalizing
        at_exit = 0 if name.startswith(TIDYING) else int(Result.DEINITIALIZED)

        def callback(*arguments):
            if is_finalizing():
                return at_exit
            with self._lock:
                # A finalizer that waited for a half-run kernel could not be served.
                was_collecting = gc.isenabled()
                gc.disable()
                try:
                    return self._call(name, method, arguments)
                finally:
                    if was_collecting:
                        gc.enable()

        return callback

    def _call(self, name, method, arguments):
        try:
            self.calls[name] += 1
            method(*arguments)
            return 0
        except Refusal as refusal:
            result, detail, is_problem = refusal.result, str(refusal), refusal.is_problem
        except BaseException as error:
            result, detail, is_problem = (
                Result.UNKNOWN,
                f"the simulator failed: {traceback.format_exc()}",
                True,
            )
            if isinstance(error, KeyboardInterrupt):  # It cannot pass through C, so it comes again later.
                threading.Timer(0.05, _thread.interrupt_main).start()
        self.driver.details[result] = detail
        if is_problem:
            self.problems.append(f"{name}: {detail}")
        return int(result)
