"""What `import agog` loads, and what it leaves for later."""

import pytest
from support import needs_fork, run_python

import agog as ag

SUBMODULES = "linalg", "fft", "nn", "debug", "extend", "optim", "distributed", "special", "stats"

# Beginnings of names. Each would add milliseconds to every program.
LATE = (
    *(f"agog.frontend.{name}" for name in ("viewer", "cli", "interchange", "extension", "models.layers")),
    *("agog.frontend.spellings.table", "agog.frontend.science.", "agog.ir.special."),
    *(f"agog.frontend.ops.{name}" for name in ("linalg", "fourier", "nn", "distributed")),
    *(f"agog.frontend.ops.{name}" for name in ("numpy_names.", "math.folds", "selection.combining")),
    *(f"agog.passes.{name}" for name in ("autodiff", "batching", "scalar", "stablehlo")),
    *("agog.runtime.cuda", "agog.runtime.distributed", "agog.backend.cuda", "agog.backend.builder"),
    *("agog.backend.cpu.control_flow", "agog.backend.cpu.custom_kernels"),
    *(f"agog.runtime.profiling.{name}" for name in ("accounting", "anatomy", "causes", "costs", "reports")),
    *("agog.runtime.compile.attribution", "agog.runtime.compile.probing", "agog.frontend.models.paths"),
    *("agog.ir.text.parser", "numpy.fft", "numpy.random", "numpy.typing", "networkx", "ml_dtypes", "difflib"),
)


def test_a_first_op_loads_only_what_it_needs():
    program = """
        import sys, agog as ag
        assert "agog.passes.manager" not in sys.modules
        assert (ag.asarray([1.0, 2.0]) + 1).tolist() == [2, 3]
        print(*sys.modules)
    """
    run_python(program)  # It fills the disk cache.
    loaded = run_python(program).split()
    assert "agog.passes.manager" in loaded and [name for name in loaded if name.startswith(LATE)] == []


def test_a_trace_whose_control_flow_is_all_pythons_loads_nothing_that_joins_paths(tmp_path):
    (tmp_path / "program.py").write_text("f = lambda x: x + 1 if x.ndim else sum([x for _ in range(2)])")
    program = """
        import sys, agog as ag, program
        assert ag.function(program.f)(ag.ones(())).item() == 2
        print(*sys.modules)
    """
    loaded = run_python(f"\n        import sys; sys.path.append({str(tmp_path)!r}){program}").split()
    names = {name.removeprefix("agog.frontend.staging.converting.") for name in loaded}
    assert "statements" in names and not names & {"fork", "rolling", "paths.joins", "paths.values"}


def test_late_modules_look_like_any_other():
    run_python("""
        import inspect, agog as ag
        assert "Adam" in dir(ag.optim) and not hasattr(ag.debug, "nothing")
        import agog.linalg
        from agog.fft import *
        from agog.nn import relu
        assert agog.linalg.solve and relu is ag.nn.relu and irfft is ag.fft.irfft
        assert ag.extend.__all__ and ag.extend.__doc__ and inspect.getsource(ag.distributed)
    """)


def test_no_module_keeps_a_getattr():
    """CPython would not cache its attributes."""
    for module in ag, *(getattr(ag, name) for name in SUBMODULES):
        assert module.__all__ and "__getattr__" not in vars(module)


@needs_fork
@pytest.mark.parametrize("in_a_trace", [False, True])
def test_any_late_module_may_be_the_first(in_a_trace):
    run_python(f"""
        import os, agog as ag
        for name in {SUBMODULES}:
            if not os.fork():
                use = lambda: getattr(ag, name).__all__ and None
                ag.function(use).trace() if {in_a_trace} else use()
                os._exit(0)
            assert os.wait()[1] == 0, name
    """)


def test_threads_may_load_them_at_once():
    run_python(f"""
        import sys, agog as ag
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        late = [getattr(ag, name) for name in {SUBMODULES}] * 2
        assert list(ThreadPoolExecutor(len(late)).map(lambda x: x.__all__, late)) == [x.__all__ for x in late]
    """)


@pytest.mark.parametrize("setup", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_collector_as_it_was(setup):
    run_python(f"""
        import gc
        {setup}
        before = gc.isenabled(), gc.get_freeze_count() > 0
        import agog
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == before
    """)


def test_a_missing_name_is_an_attribute_error():
    assert not hasattr(ag, "__wrapped__") and not hasattr(ag, "nothing")
