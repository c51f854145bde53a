"""k-means on points that are spread over the ranks: an ordinary mpi4py program, which knows nothing of Plenum.

    UCC_COLL_TRACE=info plenum run -- mpirun -n 4 python examples/mpi4py_kmeans.py

The trace shows that Plenum runs each Bcast, Allreduce and Gather.
"""

import numpy as np
from mpi4py import MPI

TRUE_CENTRES = np.array([[0.0, 0.0], [10.0, 0.0], [0.0, 10.0]])
POINTS_EACH = 3000
ROUNDS = 5

world = MPI.COMM_WORLD
random = np.random.default_rng(world.rank)
points = random.choice(TRUE_CENTRES, POINTS_EACH) + random.normal(size=(POINTS_EACH, 2))

centres = TRUE_CENTRES + random.uniform(-2, 2, TRUE_CENTRES.shape)
world.Bcast(centres, root=0)

for _ in range(ROUNDS):
    nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
    sums = np.array([points[nearest == cluster].sum(axis=0) for cluster in range(len(centres))])
    counts = np.bincount(nearest, minlength=len(centres))
    world.Allreduce(MPI.IN_PLACE, sums, op=MPI.SUM)
    world.Allreduce(MPI.IN_PLACE, counts, op=MPI.SUM)
    centres = sums / counts[:, None]

answers = np.empty((world.size, *centres.shape))
world.Gather(centres, answers, root=0)
if world.rank == 0:
    assert counts.sum() == world.size * POINTS_EACH, "points were lost"
    assert (answers == centres).all(), "the ranks disagree"
    assert np.allclose(centres, TRUE_CENTRES, atol=0.2), "the centres are wrong"
    print(f"{counts.sum()} points around {centres.round(1).tolist()}")
