"""Reads ELF and Mach-O objects, and checks that macOS on arm64 could load and run one of the latter."""

import collections
import ctypes
import re
import struct

import numpy as np

# Those of libSystem's exports that generated code may call, LLVM's own calls included. Look a new one up in
# the libSystem.tbd of Apple's SDK before you add it.
LIBSYSTEM = {
    *("malloc", "calloc", "realloc", "posix_memalign", "free", "bzero", "memcpy", "memmove", "memset"),
    *("clock_gettime", "dladdr", "dlopen", "getenv", "sched_yield", "strtoll", "sysconf"),
    *("pthread_atfork", "pthread_create", "pthread_self"),
    *("pthread_key_create", "pthread_getspecific", "pthread_setspecific"),
    *("pthread_mutex_init", "pthread_mutex_lock", "pthread_mutex_unlock"),
    *("pthread_cond_init", "pthread_cond_wait", "pthread_cond_broadcast"),
}
# For a kernel. A thread of the pool has 512 KB on macOS, and a parallel loop's kernel may call another.
MOST_STACK = 128 << 10

# Apple's processors pass variable arguments on the stack, and the builder would pass them in registers.
_VARIADIC = re.compile(r"PyArg_|Py_BuildValue|PyTuple_Pack|PyObject_Call(Function|Method)|Py\w+Format$")
_SEGMENT, _SYMBOL_TABLE = 0x19, 0x2  # load commands
_THREAD_LOCAL_RELOCATIONS = {8, 9}  # LLVM's loader has all the others.


def elf_imports(elf):
    (start,), (size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<2H", elf, 0x3A)
    sections = [struct.unpack_from("<4xI16x2QI", elf, start + size * number) for number in range(count)]
    ((_, start, size, link),) = [section for section in sections if section[0] == 2]  # the symbol table
    names = elf[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", elf[start : start + size])
    return {names[at : names.index(0, at)].decode() for at, section in symbols if at and not section}


class MachO:
    """An object for arm64. `imports` and `exports` have C's names, without the leading underscore."""

    def __init__(self, code):
        magic, processor, kind, count = struct.unpack_from("<2I4x2I", code)
        assert (magic, processor, kind) == (0xFEEDFACF, 0x0100000C, 1), "it is not Mach-O for arm64"
        self.imports, self.exports, self.relocations = set(), set(), set()
        self.sections = collections.defaultdict(bytes)  # Two segments may each have one of a name.
        at = 32
        for _ in range(count):
            command, size = struct.unpack_from("<2I", code, at)
            if command == _SEGMENT:
                self._read_sections(code, code[at + 72 : at + size])
            elif command == _SYMBOL_TABLE:
                self._read_symbols(code, *struct.unpack_from("<3I", code, at + 8))
            at += size

    def _read_sections(self, code, headers):
        for name, size, start, relocations, count in struct.iter_unpack("<16s24xQI4x2I16x", headers):
            self.sections[name.rstrip(b"\0").decode()] += code[start : start + size]
            self.relocations.update(code[relocations + 8 * number + 7] >> 4 for number in range(count))

    def _read_symbols(self, code, start, count, names):
        for at, kind, section in struct.iter_unpack("<I2B10x", code[start : start + 16 * count]):
            if kind & 1:  # It is external.
                name = code[names + at : code.index(0, names + at)].decode()
                assert name.startswith("_"), name
                (self.exports if section else self.imports).add(name[1:])

    @property
    def stack_bytes(self):
        """The frames of all its functions together: the sum of each `sub sp, sp, #n` or `sub x9, sp, #n`."""
        words = np.frombuffer(self.sections["__text"], "<u4")
        words = words[np.isin(words & 0xFF8003FF, [0xD10003FF, 0xD10003E9])]
        return int(np.sum((words >> 10 & 0xFFF) << 12 * (words >> 22 & 1)))

    def check_links(self):
        pythons = {x for x in self.imports if x.startswith(("Py", "_Py")) and hasattr(ctypes.pythonapi, x)}
        assert not (unknown := self.imports - pythons - LIBSYSTEM), f"macOS may lack {unknown}"
        assert not any(map(_VARIADIC.match, pythons))
        assert not self.relocations & _THREAD_LOCAL_RELOCATIONS
