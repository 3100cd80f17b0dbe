"""What `import agog` loads, and what it leaves for later."""

import pytest
from support import run_python

import agog as ag

# Beginnings of names. Each would add milliseconds to every program.
LATE = (
    *(f"agog.{name}" for name in ("linalg", "fft", "nn", "debug", "extend", "optim", "distributed")),
    *(f"agog.frontend.{name}" for name in ("control", "gradients", "viewer", "cli", "interchange")),
    *(f"agog.frontend.ops.{name}" for name in ("contractions", "repeating", "sets", "sorting")),
    *(f"agog.passes.{name}" for name in ("autodiff", "batching", "stablehlo")),
    *("agog.frontend.staging.function", "agog.runtime.cuda", "agog.backend.cuda", "agog.backend.builder"),
    *("agog.backend.cpu.drivers", "agog.backend.cpu.procedures", "agog.frontend.models"),
    *("agog.ir.parser", "numpy.fft", "numpy.random", "numpy.typing", "networkx", "ml_dtypes", "difflib"),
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


def test_late_names_look_like_any_other():
    run_python("""
        import agog as ag
        assert set(ag.__all__) <= set(dir(ag)) and "function" not in vars(ag)
        import agog.linalg
        from agog import *
        from agog.nn import relu
        assert [name for name in ag.__all__ if globals()[name] is not vars(ag)[name]] == []
        assert linalg is agog.linalg and relu is nn.relu
    """)


@pytest.mark.parametrize("in_a_trace", [False, True])
def test_any_late_name_may_be_the_first(in_a_trace):
    run_python(f"""
        import os, agog as ag
        others = set(ag.__all__) - set(vars(ag)) - {{x for names in ag._LATE.values() for x in names[1:]}}
        for name in others:
            if not os.fork():
                use = lambda: getattr(ag, name) and None
                ag.function(use).trace() if {in_a_trace} else use()
                os._exit(0)
            assert os.wait()[1] == 0, name
    """)


def test_threads_may_load_them_at_once():
    run_python("""
        import sys, agog as ag
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        late = sorted(set(ag.__all__) - set(vars(ag)))
        found = list(ThreadPoolExecutor(len(late)).map(lambda name: getattr(ag, name), late))
        assert found == [vars(ag)[name] for name in late]
    """)


def test_a_missing_name_is_an_attribute_error():
    assert not hasattr(ag, "__wrapped__") and not hasattr(ag, "nothing")
