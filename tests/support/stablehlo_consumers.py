"""Runs StableHLO with jaxlib, in a process of its own: its threads would upset the tests that fork."""

import contextlib
import os
import pickle
import subprocess
import sys

import numpy as np


@contextlib.contextmanager
def consumer():
    """Gives `run(text, arrays)`, which returns the results of a module's @main."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], **pipes) as process:

        def run(text, arrays):
            pickle.dump((text, [np.array(x) for x in arrays]), process.stdin)
            process.stdin.flush()
            results = pickle.load(process.stdout)
            assert not isinstance(results, str), results
            return results

        try:
            yield run
        finally:
            process.kill()


def serve():
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Each module runs only once.
    import jax
    from jax.extend.backend import get_backend

    client = get_backend("cpu")
    while sys.stdin.buffer.peek():
        text, arrays = pickle.load(sys.stdin.buffer)
        try:
            executable = client.compile_and_load(text, client.devices()[:1])
            results = [np.array(x) for x in executable.execute(list(map(jax.device_put, arrays)))]
        except Exception as error:
            results = str(error)[:2000]
        pickle.dump(results, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
