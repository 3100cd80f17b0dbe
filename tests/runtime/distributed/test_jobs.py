"""Jobs of several ranks, started by a real `mpiexec`. One launch runs many checks, since it takes a while."""

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import PATIENCE, ROOT

import agog as ag

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

pytestmark = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="mpiexec or mpi4py is not installed"
)


def launch(count, *arguments):
    paths = filter(None, [str(HERE), str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    environment = {name: x for name, x in os.environ.items() if name != "AGOG_THREADS"}
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    command, pipe = [MPIEXEC, "-n", str(count), sys.executable, *arguments], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True) as job:
        try:
            output, errors = job.communicate(timeout=4 * PATIENCE)
        except subprocess.TimeoutExpired as hang:
            pytest.fail(b"\n".join([b"the job hung:", hang.stdout or b"", hang.stderr or b""]).decode())
        finally:
            job.terminate()  # Unlike a kill, that lets it end the ranks.
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def run(code, count=2):
    """Each rank shows its stacks shortly before `launch` would give up."""
    stacks = f"import faulthandler; faulthandler.dump_traceback_later({3.5 * PATIENCE})"
    imports = f"{stacks}; import sys, time, agog as ag\nfrom agog.distributed import *\n"
    return launch(count, "-c", imports + textwrap.dedent(code))


def checks(module):
    return [
        f"{module}.{name}" for name in re.findall(r"def (check_\w+)", (HERE / f"{module}.py").read_text())
    ]


CHECKS = {
    2: checks("collectives") + checks("mishaps"),
    3: [
        *(x for x in checks("collectives") if re.search("values|halves|pieces|check_gradients$", x)),
        "collectives.check_training_matches_one_process",
        "mishaps.check_each_difference_is_named",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("count", CHECKS)
def test_every_rank_passes_every_check(count):
    program = f"""
        import collectives, mishaps
        from agog.passes import manager

        manager.always_verify = True
        for name in {CHECKS[count]}:
            eval(name)()
            barrier()
            rank() or print(name, flush=True)
    """
    job = run(program, count)
    assert (job.stdout.split(), job.returncode) == (CHECKS[count], 0), job.stderr


@pytest.mark.parametrize(
    ("failure", "others", "status", "text"),
    [
        ("1 / 0", "barrier()", 1, 'File "<string>", line 5, in <module>'),
        ("sys.exit(3)", "time.sleep(1000)", 3, "rank 1 of 2 exited with status 3"),
        ("sys.exit('no data')", "time.sleep(1000)", 1, "no data"),
        ("raise SystemExit(1)", "barrier()", 1, "rank 1 has finished"),
    ],
)
def test_a_rank_that_fails_ends_the_job(failure, others, status, text):
    job = run(f"init()\nif rank():\n    {failure}\n{others}\nprint('went on')")
    assert job.returncode == status and text in job.stderr and "went on" not in job.stdout, job.stderr


@pytest.mark.parametrize(("imports", "failure"), [("os", "1 / 0"), ("agog", "sys.exit()")])
def test_a_rank_that_ends_before_it_joins_ends_the_job(imports, failure):
    program = f"""
        import os, sys, {imports}
        if os.environ["PMI_RANK"] == "1":
            {failure}
        import agog
        agog.distributed.init()
        print("went on")
    """
    job = launch(2, "-c", textwrap.dedent(program))
    assert job.returncode and "went on" not in job.stdout, job.stderr
    assert "a rank on this machine has exited without joining" in job.stderr, job.stderr


@pytest.mark.parametrize("imports", ["agog", "agog, mpi4py.MPI"])
def test_a_job_that_never_joins_is_left_alone(imports):
    program = f"""
        import os, sys, time
        hooks = sys.exit, sys.excepthook
        import {imports}
        assert hooks == (sys.exit, sys.excepthook)
        if os.environ["PMI_RANK"] == "1":
            sys.exit(3)
        time.sleep(1)
        print("went on")
    """
    job = launch(2, "-c", textwrap.dedent(program))
    assert (job.returncode, job.stdout, job.stderr) == (3, "went on\n", "")


def test_a_rank_that_never_joins_ends_the_job_at_the_timeout():
    job = run("import os\ntime.sleep(1000) if os.environ['PMI_RANK'] == '1' else init(timeout=0.1)")
    assert job.returncode and "within init's timeout of 0.1 s" in job.stderr, job.stderr


def test_neither_a_late_rank_nor_its_failing_children_end_the_job():
    job = run("""
        import os, subprocess
        from agog.runtime.distributed.watchdog import POLL_SECONDS

        if os.environ["PMI_RANK"] == "1":
            child = [sys.executable, "-c", "import sys, agog; sys.exit(3)"]
            assert subprocess.run(child, close_fds=False).returncode == 3
            faulthandler.cancel_dump_traceback_later()  # At exit a fork would wait for its thread.
            if not os.fork():
                sys.exit(4)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 4
            time.sleep(3 * POLL_SECONDS)
        rank() or print(size())
    """)
    assert (job.returncode, job.stdout, job.stderr) == (0, "2\n", "")


@pytest.mark.slow
def test_a_rank_that_has_finished_is_an_error_to_those_that_wait():
    job = run("""
        if rank() == 2:
            from mpi4py import MPI
            MPI.Finalize()
        for _ in range(2 * (rank() == 0)):
            try:
                all_reduce(ag.ones(2))
            except RuntimeError as error:
                print(error)
    """, 3)  # fmt: skip
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("rank 1 (and 1 more) has finished") == 2
    assert "rank 0 is at op 1: all_reduce_sum of float32[2], at <string>:9" in job.stdout


def test_queued_collectives_run_before_the_exit():
    job = run("""
        with ag.executor_scope(ag.Executor(asynchronous=rank() == 1)):
            totals = [all_reduce(ag.asarray(number)) for number in range(50)]
        rank() or print(totals[-1].item())
    """)
    assert (job.returncode, job.stdout) == (0, "98\n"), job.stderr


@pytest.mark.slow
def test_a_stored_plan_serves_any_rank_of_any_job():
    program = """
        from agog.runtime.compile import planner

        f = ag.function(ag.value_and_grad(lambda x: all_reduce(x, "mean") + broadcast(x)))
        x = ag.asarray(rank() + 1.0)
        if size() == 3:
            planner.compile_graph = None
        found = [each.item() for each in f(x)]
        assert found == [(size() + 1) / 2 + 1, 1 + size() * (rank() == 0)], found
    """
    for count in 1, 3:
        job = run(program, count)
        assert job.returncode == 0, job.stderr


def test_tensors_on_a_simulated_gpu_go_through_the_host():
    job = run("""
        import simulator

        standin = simulator.install()
        x = ag.asarray([[1.0, 2.0, 3.0]] * 2, device="cuda") * (rank() + 1)
        y = all_reduce(x.T[::-1])
        assert str(y.device) == "cuda:0" and y.tolist() == [[9, 9], [6, 6], [3, 3]]

        @ag.function
        def f(x):
            barrier()
            return ag.scan(lambda c, row: (all_reduce(c + 1), all_gather(row)), ag.asarray(0), x)

        count, rows = f(x)
        assert count.item() == 6 and rows.tolist() == [[[1, 2, 3], [2, 4, 6]]] * 2
        assert not standin.problems
    """)
    assert job.returncode == 0, job.stderr


@pytest.mark.slow
def test_the_example_learns_what_one_process_does(tmp_path):
    pytest.importorskip("sklearn", reason="the example's data comes with scikit-learn")
    example, saved = str(ROOT / "examples/data_parallel.py"), tmp_path / "weights.safetensors"
    job = launch(2, example, "--epochs", "3", "--save", saved)
    accuracies = re.findall(r"accuracy: ([\d.]+)%", job.stdout)
    assert job.returncode == 0 and len(accuracies) == 3 and float(accuracies[-1]) > 85, job.stderr
    alone = runpy.run_path(example)["run"](3, is_staged=False).state_dict()
    assert len(alone) == 4
    ag.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), alone, ag.load(saved))
