"""Drives LLVM: compiles LLVM text to object code or assembly, and loads object code into the process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from agog.backend.forks import free_at_fork
from agog.backend.machine import Machine, host

VERSION = f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"

# LLVM's global state is not thread-safe, and a fork must not copy it half-changed.
# llvmlite takes a lock of its own for each call, also where the garbage collector frees a `Library`.
free_at_fork(ffi.lib._lock._lock)
_lock = free_at_fork(threading.RLock())


def _new_target_machine(machine: Machine) -> Any:
    if machine.triple == host().triple:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, jit=machine.runs_in_process
    )


_target_machine = functools.cache(_new_target_machine)


@contextlib.contextmanager
def _optimized(text: str, machine: Machine, is_thorough: bool, has_partial_sums: bool) -> Iterator[Any]:
    """Parse, verify and optimise a module.

    Most kernels have their vectors from the builder, so cheap passes suffice. Scalar loops need all of LLVM's
    pipeline, which `is_thorough` asks for. Neither changes a result: no instruction has a fast-math flag.
    """
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        target = _target_machine(machine)
        module.triple, module.data_layout = machine.triple, str(target.target_data)
        module.verify()
        _check_symbols(module, machine)
        options = llvm.create_pipeline_tuning_options(3 if is_thorough else 2)
        options.slp_vectorization = has_partial_sums  # It makes a vector of those, but slows other chains.
        with llvm.create_pass_builder(target, options) as builder:
            passes = builder.getModulePassManager() if is_thorough else _cheap_passes()
            passes.run(module, builder)
        ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # `close()` leaks it
        passes.detach()
        yield module


def _cheap_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _check_symbols(module: Any, machine: Machine) -> None:
    """Raise for a symbol or intrinsic that LLVM could not resolve, since LLVM would end the process.

    A GPU has no libm, for example, so `llvm.exp` is such an intrinsic there.
    """
    for symbol in module.functions:
        if symbol.is_declaration and not symbol.name.startswith(machine.intrinsics):
            if not machine.runs_in_process:
                raise RuntimeError(f"generated code needs {symbol.name}, which a GPU lacks")
            _check_in_process(symbol.name)
    for symbol in module.global_variables if machine.runs_in_process else ():
        if symbol.is_declaration:
            _check_in_process(symbol.name)


def _check_in_process(name: str) -> None:
    if not hasattr(ctypes.pythonapi, name):
        raise RuntimeError(f"generated code needs the symbol {name}, which this process lacks")


def compile_object(
    text: str, machine: Machine, is_thorough: bool = False, has_partial_sums: bool = False
) -> bytes:
    """Compile a module of LLVM text to a relocatable object."""
    with _optimized(text, machine, is_thorough, has_partial_sums) as module:
        return bytes(_target_machine(machine).emit_object(module))


def assembly(text: str, machine: Machine, is_thorough: bool = False, has_partial_sums: bool = False) -> str:
    """What `compile_object` makes of a module, as text."""
    with _optimized(text, machine, is_thorough, has_partial_sums) as module:
        return str(_target_machine(machine).emit_assembly(module))


class Library:
    """Object code loaded into this process. Its addresses are valid for as long as it lives."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        with _lock:
            # One engine each, because only closing an engine gives its code back.
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target_machine(host()))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with _lock:
            address = int(self._engine.get_global_value_address(name))
        if not address:
            raise KeyError(name)
        return address
