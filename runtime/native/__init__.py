"""The native core: tensors' memory, the fast path, the plan runner and the thread pool.

It is generated with the same builder as the kernels, and cached on disk. It decides nothing: it builds a
key, finds a plan that Python stored, allocates, runs, and appends to the tapes.

`structs`, `loader` and `classes` are its Python side. The other modules generate it, and are imported only
when the cache has no copy.
"""
