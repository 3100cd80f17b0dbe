"""The front end: tensors, ops, staging, gradients and control flow.

`agog` re-exports the public names, and these modules are private. Each layer imports those before it:

    tensor, tracing, conversion      tensors, and the graph that is being traced
    dispatch/                        turns a call into a `Program`, and runs it
    ops/                             the library of ops
    variable, staging/               `ag.Variable` and `ag.function`
    control/, gradients/, models/    transforms, and what is built on them

Where a lower layer needs an op, as `x.sum()` does, it calls it through `dispatch/library.py`.
"""

from agog.frontend.dispatch import operators

operators.connect()

VERSION = "0.1.0"
