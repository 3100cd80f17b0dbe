"""What a process can learn of its job before it has joined. None of it imports mpi4py."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The variables in which a launcher gives the rank and, if it does, the number of ranks. Slurm's come last,
# since an mpiexec that starts its daemons with srun passes theirs on.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", None),
    ("PMI_ID", None),
    ("PMIX_RANK", None),
    ("PALS_RANKID", None),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Launch(NamedTuple):
    """What a launcher's variables say. `evidence` has those variables as text, for error messages."""

    rank: int
    size: int | None
    evidence: str


def find_launch() -> Launch | None:
    for names in LAUNCHERS:
        found = {name: os.environ.get(name, "") for name in names if name}
        if all(map(str.isdecimal, found.values())):
            rank, *size = map(int, found.values())
            return Launch(rank, size[0] if size else None, " ".join(map("=".join, found.items())))
    return None


def running_world() -> Intracomm | None:
    """MPI's communicator of all ranks, if MPI has been started and not yet finalized."""
    loaded = sys.modules.get("mpi4py.MPI")
    return loaded.COMM_WORLD if loaded and loaded.Is_initialized() and not loaded.Is_finalized() else None
