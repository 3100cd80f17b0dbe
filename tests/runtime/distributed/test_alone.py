"""With no launcher a program is one rank, and needs no MPI."""

import runpy
from pathlib import Path

import pytest
from support import run_python

import agog as ag
from agog import distributed

CHECKS = runpy.run_path(str(Path(__file__).with_name("collectives.py")))


@pytest.mark.parametrize("name", ["values", "dtypes", "trees_go_in_buckets"])
def test_one_rank_passes_the_checks_of_several(name):
    assert (distributed.rank(), distributed.size()) == (0, 1)
    CHECKS[f"check_{name}"]()


WITHOUT_MPI = """
    import sys
    import agog as ag

    assert "mpi4py" not in sys.modules
    assert "all_reduce" not in vars(ag.distributed)  # listed, but not loaded
    sys.modules["mpi4py"] = None
    try:
        print(ag.distributed.all_reduce(2).item())
    except ImportError as error:
        print(error)
"""


def test_mpi4py_is_needed_only_under_a_launcher():
    assert run_python(WITHOUT_MPI, SLURM_PROCID="0", SLURM_NTASKS="4") == "2\n"  # as in a batch script
    refusal = run_python(WITHOUT_MPI, PMI_RANK="0", PMI_SIZE="2")
    assert "PMI_RANK=0 PMI_SIZE=2" in refusal and "Install agog[mpi]" in refusal


def test_the_launcher_of_another_mpi_is_an_error():
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    program = """
        import agog as ag, pytest

        with pytest.raises(RuntimeError, match="but to MPI it is rank 0 of 1"):
            ag.distributed.rank()
    """
    run_python(program, MV2_COMM_WORLD_RANK="0", MV2_COMM_WORLD_SIZE="2")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: distributed.init(0), ValueError, "timeout must be positive"),
        (lambda: distributed.init("nccl"), TypeError, "must be a number of seconds"),
        (lambda: distributed.all_reduce(1.0, "median"), ValueError, "op is 'sum'"),
        (lambda: distributed.all_reduce(1j, "max"), TypeError, "not defined for complex"),
        (lambda: distributed.all_gather({"name": "text"}), TypeError, "is a str"),
        (lambda: distributed.broadcast(1.0, 1), ValueError, "from 0 to 0, not 1"),
        (lambda: distributed.broadcast(1.0, 0.0), TypeError, "must be an integer"),
        (lambda: distributed.broadcast(1.0, 1, src=0), TypeError, "not both"),
    ],
)
def test_bad_input_names_the_line(call, error, message):
    with pytest.raises(error, match=f"{message}.*test_alone.py"):
        call()


@pytest.mark.parametrize("op", ["all_gather %0 {size = 2,", "broadcast_from %0 {root = 1,"])
def test_text_from_a_larger_job_is_refused(op):
    text = f'agog.ir version 1\nfunc @f(%0: tensor<f32>) {{\n%1 = ag.{op} label = ""}}\nreturn %1\n}}'
    with pytest.raises(ValueError, match="the number of ranks is 1"):
        ag.from_ir(text)(ag.asarray(1.0))
