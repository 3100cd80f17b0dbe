"""Maps each host fallback that has a CPU kernel to the emitter of that kernel."""

from __future__ import annotations

from collections.abc import Callable

from agog.backend.builder import Routine
from agog.backend.cpu.factorisations.determinants import adjugate, det, slogdet
from agog.backend.cpu.factorisations.jacobi import jacobi
from agog.backend.cpu.factorisations.orthogonal import eigh, eigvalsh, pinv, qr, svd, svdvals
from agog.backend.cpu.spec import FactorisationCode
from agog.ir import ops
from agog.ir.primitive import Primitive

_KERNELS: dict[Primitive, Callable[[str, FactorisationCode], Routine]] = {
    ops.adjugate: adjugate,
    ops.det: det,
    ops.slogdet: slogdet,
    ops.qr: qr,
    ops.eigh: eigh,
    ops.eigvalsh: eigvalsh,
    ops.svd: svd,
    ops.svdvals: svdvals,
    ops.pinv: pinv,
}


def factorisation(name: str, code: FactorisationCode) -> Routine:
    return (jacobi if code.by_jacobi else _KERNELS[code.primitive])(name, code)
