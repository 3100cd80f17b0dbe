"""Drives LLVM: compiles LLVM text to object code or assembly, and loads object code into the process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from agog.backend.forks import ThreadLocks, free_at_fork
from agog.backend.machine import Machine, host
from agog.backend.system.process import has_symbol, pinned_symbols

VERSION = f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvm.llvm_version_info))}"

# llvmlite takes one lock for each call into LLVM, also where the garbage collector frees a `Library`.
free_at_fork(ffi.lib._lock._lock)

# The two calls that take nearly all the time go without that lock, so that threads can compile at once. LLVM
# allows that if each has its own context and target machine. A fork must not copy its state half-changed.
_run_passes = ffi.lib.LLVMPY_RunNewModulePassManager._cfn
_emit_to_memory = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
_in_llvm = ThreadLocks()

for _name, _address in pinned_symbols().items():
    llvm.add_symbol(_name, _address)

_idle_target_machines: dict[Machine, list[Any]] = {}


@functools.cache
def _target(triple: str) -> Any:
    if triple.startswith(host().triple):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def _new_target_machine(machine: Machine) -> Any:
    """For code that is loaded at any distance from the functions that it calls."""
    # LLVM's loader takes COFF only if all sections lie within 4 GB of each other, which it does not ensure.
    triple = f"{machine.triple}-elf" if machine.is_windows else machine.triple
    return _target(triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, codemodel="large", jit=machine.runs_in_process
    )


@contextlib.contextmanager
def _target_machine(machine: Machine) -> Iterator[Any]:
    """One that no other thread is using. They are kept, since each builds large tables on its first use."""
    idle = _idle_target_machines.setdefault(machine, [])
    try:
        target = idle.pop()
    except IndexError:
        target = _new_target_machine(machine)
    yield target
    idle.append(target)


@contextlib.contextmanager
def own_context() -> Iterator[Any]:
    """An LLVM context for this thread alone. A fork waits until the `with` block ends."""
    with _in_llvm.mine, llvm.create_context() as context:
        yield context


@contextlib.contextmanager
def _optimized(
    text: str, machine: Machine, is_thorough: bool, has_partial_sums: bool
) -> Iterator[tuple[Any, Any]]:
    """Parse, verify and optimise a module. Gives it, and the target machine that can generate its code."""
    with (
        own_context() as context,
        _target_machine(machine) as target,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(target.target_data)
        module.verify()
        _check_symbols(module, machine)
        _optimize(module, target, is_thorough, has_partial_sums)
        yield module, target


def _optimize(module: Any, target: Any, is_thorough: bool, has_partial_sums: bool) -> None:
    """Most kernels have their vectors from the builder, so cheap passes suffice. Scalar loops need all of
    LLVM's pipeline, which `is_thorough` asks for. Neither changes a result: nothing has a fast-math flag.
    """
    options = llvm.create_pipeline_tuning_options(3 if is_thorough else 2)
    options.slp_vectorization = has_partial_sums  # It makes a vector of those, but slows other chains.
    with llvm.create_pass_builder(target, options) as builder:
        passes = builder.getModulePassManager() if is_thorough else _cheap_passes()
        _run_passes(passes, module, builder)
    ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)  # `close()` leaks it
    passes.detach()


def _emit(module: Any, target: Any, as_object: bool) -> bytes:
    with ffi.OutputString() as error:
        if not (buffer := _emit_to_memory(target, module, int(as_object), error)):
            raise RuntimeError(str(error))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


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
            _check_in_process(symbol.name, machine)
    for symbol in module.global_variables if machine.runs_in_process else ():
        if symbol.is_declaration:
            _check_in_process(symbol.name, machine)


def _check_in_process(name: str, machine: Machine) -> None:
    if machine.triple == host().triple and not has_symbol(name):  # Code for another system is never loaded.
        raise RuntimeError(f"generated code needs the symbol {name}, which this process lacks")


def compile_object(
    text: str, machine: Machine, is_thorough: bool = False, has_partial_sums: bool = False
) -> bytes:
    """Compile a module of LLVM text to a relocatable object. Threads may do so at the same time."""
    with _optimized(text, machine, is_thorough, has_partial_sums) as (module, target):
        return _emit(module, target, as_object=True)


def assembly(text: str, machine: Machine, is_thorough: bool = False, has_partial_sums: bool = False) -> str:
    """What `compile_object` makes of a module, as text."""
    with _optimized(text, machine, is_thorough, has_partial_sums) as (module, target):
        return _emit(module, target, as_object=False).decode()


def bitcode(text: str, machine: Machine, is_thorough: bool = False, has_partial_sums: bool = False) -> bytes:
    """A module of LLVM text, after the passes that `compile_object` runs."""
    with _optimized(text, machine, is_thorough, has_partial_sums) as (module, _):
        return bytes(module.as_bitcode())


def position_independent_object(module: Any, machine: Machine) -> bytes:
    """The code of an optimised module in an `own_context`, for the system's linker."""
    with _target(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small"
    ) as target:
        return _emit(module, target, as_object=True)


class Library:
    """Object code loaded into this process. Its addresses are valid for as long as it lives."""

    def __init__(self, code: bytes) -> None:
        self.code = code
        with _in_llvm.mine:
            # One engine each, because only closing an engine gives its code back. It generates no code, so
            # any processor will do, and the module that it must be made with is taken out again.
            target = _target(host().triple).create_target_machine(jit=True)
            self._engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), target)
            self._engine.remove_module(empty)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        address = int(self._engine.get_global_value_address(name))
        if not address:
            raise KeyError(name)
        return address
