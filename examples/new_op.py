"""Add an op to agog, and a rewrite that fuses three others into it.

`log(1 + exp(x))` overflows for large x, and its gradient is then NaN. The rewrite finds that pattern in a
staged function, and puts a stable op in its place.
"""

import agog as ag
from agog import extend


def floats_only(x: ag.TensorSpec) -> ag.TensorSpec:
    if not x.dtype.is_float:
        raise TypeError(f"needs floats, not {x.dtype}")
    return x


def slope(gradient: ag.Tensor, result: ag.Tensor, x: ag.Tensor) -> ag.Tensor:
    return gradient * -ag.expm1(-result)


@extend.primitive("demo.softplus", type_rule=floats_only, derivative=slope)
def softplus(x: ag.Tensor) -> ag.Tensor:
    return ag.maximum(x, 0) + ag.log1p(ag.exp(-ag.abs(x)))


@extend.rewrite("ag.log")
def fuse_softplus(total: ag.Tensor) -> ag.Tensor | None:
    """log(1 + exp(x)) becomes softplus(x)."""
    if add := extend.made_by(total, "ag.add"):
        for one, other in add.operands, add.operands[::-1]:
            if extend.constant_value(one) == 1 and (exp := extend.made_by(other, "ag.exp")):
                return softplus(exp.operands[0])
    return None


def loss(x: ag.Tensor) -> ag.Tensor:
    return ag.sum(ag.log(1 + ag.exp(x)))


if __name__ == "__main__":
    x = ag.asarray([-2.0, 0.0, 200.0])
    staged = ag.function(loss, passes=[fuse_softplus])
    print(ag.passes.run(staged.trace(x).graph, [fuse_softplus, "dce"]))
    print("kernels:", staged.trace(x).ir("fused").count("kernel.generic"))
    for name, f in ("as written", loss), ("rewritten", staged):
        value, gradient = ag.value_and_grad(f)(x)
        print(f"{name}: loss {value:.3f}, gradient {gradient.numpy().round(3)}")
