"""The library of ops: the functions behind `ag.sum`, `ag.linalg.solve`, `ag.nn.conv2d` and the operators.

An op is a Python function with the decorator `@op` (dispatch/op.py). Its body does not run on each call. It
is traced once for each combination of argument types and static values, and the compiled result is cached. A
body checks its arguments, promotes and broadcasts them (promotion.py), and emits the strict primitives of
`agog.ir.ops`. Another op that it calls is inlined, so an op that is composed of others fuses even eagerly.

The annotations matter: a parameter annotated `ArrayLike` is an operand, whose value is supplied at run time,
and one annotated `int`, `Axes` or the like is static. A body handles both `Tensor`s and IR `Value`s:
`as_value` unwraps an operand, and `traced` wraps a result.
"""
