"""The `ag` dialect: strict primitives on immutable tensors, like `jax.lax`. They neither promote nor
broadcast.

Each op is one `Primitive` record, and the comment above a record is its entry in the reference. The modules
also have helpers that emit a few ops, such as `reshaped`. In a derivative rule, `g` is the gradient of the
result `r`.
"""

from agog.ir.ops.collectives import *  # noqa: F403
from agog.ir.ops.control import *  # noqa: F403
from agog.ir.ops.creation import *  # noqa: F403
from agog.ir.ops.custom_kernel import *  # noqa: F403
from agog.ir.ops.deferred import *  # noqa: F403
from agog.ir.ops.effects import *  # noqa: F403
from agog.ir.ops.elementwise.adaptive import *  # noqa: F403
from agog.ir.ops.elementwise.arithmetic import *  # noqa: F403
from agog.ir.ops.elementwise.complexes import *  # noqa: F403
from agog.ir.ops.elementwise.gamma import *  # noqa: F403
from agog.ir.ops.elementwise.gamma_draws import *  # noqa: F403
from agog.ir.ops.elementwise.gamma_kernel import *  # noqa: F403
from agog.ir.ops.elementwise.kinks import *  # noqa: F403
from agog.ir.ops.elementwise.slopes import *  # noqa: F403
from agog.ir.ops.elementwise.special import *  # noqa: F403
from agog.ir.ops.elementwise.transcendental import *  # noqa: F403
from agog.ir.ops.extents import *  # noqa: F403
from agog.ir.ops.fourier import *  # noqa: F403
from agog.ir.ops.host_fallback import *  # noqa: F403
from agog.ir.ops.indexing import *  # noqa: F403
from agog.ir.ops.linalg.convolutions import *  # noqa: F403
from agog.ir.ops.linalg.factorisations import *  # noqa: F403
from agog.ir.ops.linalg.lu import *  # noqa: F403
from agog.ir.ops.linalg.matrices import *  # noqa: F403
from agog.ir.ops.linalg.solvers import *  # noqa: F403
from agog.ir.ops.reductions import *  # noqa: F403
from agog.ir.ops.rows.cumulative import *  # noqa: F403
from agog.ir.ops.rows.sorting import *  # noqa: F403
from agog.ir.ops.sliding import *  # noqa: F403
from agog.ir.ops.views import *  # noqa: F403
