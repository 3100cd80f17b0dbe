"""The table of driver functions and constants agrees with NVIDIA's header."""

import ctypes
import os
import re
import shutil
from pathlib import Path

import pytest
from simulator.errors import Result

from agog.runtime.cuda.driver import FUNCTIONS, Constant

NUMBERS = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "unsigned char": ctypes.c_uint8,
    "unsigned long long": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
}


@pytest.fixture(scope="module")
def header():
    ptxas = shutil.which("ptxas")
    homes = [os.environ.get("CUDA_HOME"), ptxas and Path(ptxas).resolve().parents[1], "/usr/local/cuda"]
    for home in filter(None, homes):
        if (path := Path(home, "include/cuda.h")).exists():
            return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(errors="replace"), flags=re.DOTALL)
    pytest.skip("cuda.h is not under CUDA_HOME, beside ptxas, or in /usr/local/cuda")


def parameter_types(header, symbol):
    """Macros rename the public declarations. Symbols that they hide are declared in an internal section."""
    public, internal = re.split(r"#if defined\(__CUDA_API_VERSION_INTERNAL\)\s+#undef", header, maxsplit=1)
    renamed = dict(re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT\w+\()?(cu\w+)", public))
    declaration = r"CUresult CUDAAPI (cu\w+)\s*\(([^)]*)\);"
    symbols = dict(re.findall(declaration, internal))
    symbols |= {renamed.get(name, name): each for name, each in re.findall(declaration, public)}
    parameters = [] if symbols[symbol] == "void" else symbols[symbol].split(",")
    return [re.sub(r"\bconst\b|\w+\s*$", "", each).strip() for each in parameters]


def spellings(header, type):
    """The ctypes that can stand for a C type."""
    if type.endswith("*"):
        pointee = type[:-1].strip()
        if pointee in ("void", "char"):
            return {ctypes.c_void_p, ctypes.c_char_p}
        return {ctypes.POINTER(each) for each in spellings(header, pointee)}
    if type in NUMBERS:
        return {NUMBERS[type]}
    if re.search(rf"typedef struct \w+ \*{type};", header):
        return {ctypes.c_void_p}
    if re.search(rf"typedef enum \w+\s*\{{[^}}]*\}} {type};", header):
        return {ctypes.c_int}
    # Where there are two definitions, the first is for 64 bits.
    return spellings(header, re.search(rf"typedef ([\w ]+) {type};", header)[1])


def value(header, name):
    found = re.search(rf"(?:#define {name}\s+|\b{name}\s*=\s*)(\w+)", header)
    return int(found[1], 0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_the_parameters_of_the_header(header, name):
    for ours, theirs in zip(FUNCTIONS[name], parameter_types(header, name), strict=True):
        assert ours in spellings(header, theirs), theirs


def test_a_bare_name_is_told_from_its_successor(header):
    assert parameter_types(header, "cuMemAlloc")[1] == "unsigned int"
    assert parameter_types(header, "cuMemAlloc_v2")[1] == "size_t"


def test_constants_have_the_values_of_the_header(header):
    ours = {name: int(constant) for name, constant in Constant.__members__.items()}
    ours |= {f"CUDA_ERROR_{result.name}": int(result) for result in Result}
    assert ours == {name: value(header, name) for name in ours}
