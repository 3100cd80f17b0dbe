"""The native core: tensors' memory, the fast path, the plan runner, the thread pool and the tape's log.

This is what another library would write as a C extension. Here it is generated with the same builder as the
kernels, compiled by LLVM at the first import, and cached on disk. So a function that takes `k: Builder` does
not run when it is called: it emits code. The core decides nothing. It builds a key, finds a plan that Python
stored, allocates, runs it, and appends to the tapes.

`structs`, `arena`, `loader` and `classes` are its Python side. The other modules generate it, and are
imported only when the cache has no copy. Start at `fast_path/dispatch.py`.
"""
