"""What mpirun or srun tells a rank about its job."""

import os

# For each launcher: the variables that hold the job's number of ranks, and this rank's number on its host.
# Under Slurm, mpirun's ranks inherit the variables of the script that started them, so srun comes last.
_VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


def local_rank() -> int | None:
    """This process's number among its host's ranks; None unless it is one of several ranks."""
    for size_name, rank_name in _VARIABLES:
        size, rank = os.environ.get(size_name, ""), os.environ.get(rank_name, "")
        if size.isdecimal() and rank.isdecimal():
            return int(rank) if int(size) > 1 else None
    return None
