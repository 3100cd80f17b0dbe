"""The `ag` dialect: strict primitives on immutable tensors. They neither promote nor broadcast."""

from agog.ir.ops.collectives import *  # noqa: F403
from agog.ir.ops.complexes import *  # noqa: F403
from agog.ir.ops.control import *  # noqa: F403
from agog.ir.ops.cumulative import *  # noqa: F403
from agog.ir.ops.elementwise import *  # noqa: F403
from agog.ir.ops.factorisations import *  # noqa: F403
from agog.ir.ops.fourier import *  # noqa: F403
from agog.ir.ops.gamma import *  # noqa: F403
from agog.ir.ops.hosted import *  # noqa: F403
from agog.ir.ops.indexing import *  # noqa: F403
from agog.ir.ops.linalg import *  # noqa: F403
from agog.ir.ops.matrices import *  # noqa: F403
from agog.ir.ops.procedure import *  # noqa: F403
from agog.ir.ops.reductions import *  # noqa: F403
from agog.ir.ops.sliding import *  # noqa: F403
from agog.ir.ops.sources import *  # noqa: F403
from agog.ir.ops.structure import *  # noqa: F403
from agog.ir.ops.transcendental import *  # noqa: F403
from agog.ir.ops.views import *  # noqa: F403
