"""Collectives through mpi4py, which loads its MPI late and privately, and prefers the large-count forms."""

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD.Dup()
me, size = comm.rank, comm.size

ramp = np.arange(50_000.0)
sums = ramp * (me + 1)
comm.Allreduce(MPI.IN_PLACE, sums)
assert (sums == ramp * sum(range(size + 1))).all()

flags = np.array([me == 1, False])
comm.Allreduce(MPI.IN_PLACE, flags, MPI.LOR)
assert flags.tolist() == [True, False]

# From slabs along the first axis to slabs along the last, as an FFT does it.
whole = np.arange(4 * size * 30 * 7 * size).reshape(4 * size, 30, 7 * size) * (1 + 2j)
before, after = whole[4 * me : 4 * me + 4].copy(), np.zeros((4 * size, 30, 7), complex)
sent = [MPI.C_DOUBLE_COMPLEX.Create_subarray(before.shape, (4, 30, 7), (0, 0, 7 * r)).Commit() for r in range(size)]
received = [MPI.C_DOUBLE_COMPLEX.Create_subarray(after.shape, (4, 30, 7), (4 * r, 0, 0)).Commit() for r in range(size)]
comm.Alltoallw([before, sent], [after, received])
assert (after == whole[:, :, 7 * me : 7 * me + 7]).all()

assert comm.bcast({"rank": me, "text": "x" * 100_000}, root=1) == {"rank": 1, "text": "x" * 100_000}
assert comm.allgather([me] * me) == [[r] * r for r in range(size)]
assert comm.alltoall([(me, "y" * r) for r in range(size)]) == [(r, "y" * me) for r in range(size)]
assert comm.gather(str(me)) == ([str(r) for r in range(size)] if me == 0 else None)
assert comm.scatter([{r} for r in range(size)]) == {me}

# Open MPI has no large-count forms, so the layer must narrow the counts of the calls that it passes on.
alone = np.zeros(5)
MPI.COMM_SELF.Allgatherv(ramp[:3], [alone, [3], [2], MPI.DOUBLE])
assert alone.tolist() == [0, 0, 0, 1, 2]

try:
    comm.Bcast(sums, root=size)
    raise AssertionError("a root outside the communicator was accepted")
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_ROOT

comm.Barrier()
comm.Free()
