"""Runs StableHLO with XLA or IREE, in a process of its own: their threads would upset the tests that fork."""

import contextlib
import os
import pickle
import subprocess
import sys

import numpy as np


@contextlib.contextmanager
def consumer(name):
    """Gives `run(text, arrays)`, which returns the results of a module's @main under "xla" or "iree"."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__, name], **pipes) as process:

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


def xla():
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Each module runs only once.
    import jax
    from jax.extend.backend import get_backend

    client = get_backend("cpu")

    def run(text, arrays):
        executable = client.compile_and_load(text, client.devices()[:1])
        return [np.array(x) for x in executable.execute(list(map(jax.device_put, arrays)))]

    return run


def iree():
    from iree import compiler, runtime

    options = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=generic",
        "--iree-input-demote-f64-to-f32=false",
    ]

    def run(text, arrays):
        compiled = compiler.compile_str(text, input_type="stablehlo", extra_args=options)
        results = runtime.load_vm_flatbuffer(compiled, driver="local-sync").main(*arrays)
        results = results if isinstance(results, tuple | list) else [] if results is None else [results]
        return [np.array(x.to_host()).reshape(x.shape) for x in results]  # It gives a scalar one axis.

    return run


def serve(run):
    while sys.stdin.buffer.peek():
        text, arrays = pickle.load(sys.stdin.buffer)
        try:
            results = run(text, arrays)
        except Exception as error:
            results = str(error)[:2000]
        pickle.dump(results, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve({"xla": xla, "iree": iree}[sys.argv[1]]())
