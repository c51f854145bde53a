! Collectives through one of MPI's three Fortran bindings: define USE_MPI or USE_MPI_F08, or neither for mpif.h.
program collectives
#if defined(USE_MPI_F08)
  use mpi_f08
  implicit none
  type(MPI_Comm) :: comm
  type(MPI_Datatype) :: row
  type(MPI_Datatype), allocatable :: rows(:), plain(:)
#else
#if defined(USE_MPI)
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: comm, row
  integer, allocatable :: rows(:), plain(:)
#endif
  integer :: me, np, r, error
  integer, allocatable :: matrix(:, :), received(:, :), ones(:), threes(:), steps(:)
  integer :: below(1)
  double precision :: sums(1000), pair(2)
  complex :: phase(1)
  logical :: flags(2)

  call MPI_Init(error)
  call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call MPI_Comm_set_name(comm, 'grid', error)
  call MPI_Comm_rank(comm, me, error)
  call MPI_Comm_size(comm, np, error)
  call MPI_Barrier(comm, error)

  sums = me + 1
  call MPI_Allreduce(MPI_IN_PLACE, sums, size(sums), MPI_DOUBLE_PRECISION, MPI_SUM, comm, error)
  call need(all(sums == np * (np + 1) / 2), 'a sum in place')

  phase = cmplx(1, me)
  call MPI_Allreduce(MPI_IN_PLACE, phase, 1, MPI_COMPLEX, MPI_SUM, comm, error)
  call need(phase(1) == cmplx(np, np * (np - 1) / 2), 'a complex sum')

  pair = [dble(min(me, 1)), dble(me)]
  call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, comm, error)
  call need(all(pair == 1), 'the first of the largest')

  flags = [me == 1, .false.]
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LOR, comm, error)
  call need(flags(1) .and. .not. flags(2), 'a logical or')

  call MPI_Scan([me], below, 1, MPI_INTEGER, MPI_SUM, comm, error)
  call need(below(1) == me * (me + 1) / 2, 'a scan')

  ! Row r of each rank's matrix goes to rank r, and arrives as a column.
  allocate (matrix(np, 3), received(3, np))
  matrix = reshape([(100 * me + r, r = 0, 3 * np - 1)], [np, 3])
  call MPI_Type_vector(3, 1, np, MPI_INTEGER, row, error)
  call MPI_Type_commit(row, error)
  rows = [(row, r = 1, np)]
  plain = [(MPI_INTEGER, r = 1, np)]
  ones = [(1, r = 1, np)]
  threes = 3 * ones
  steps = [(4 * r, r = 0, np - 1)]
  call MPI_Alltoallw(matrix, ones, steps, rows, received, threes, 3 * steps, plain, comm, error)
  call need(all([(received(:, r + 1) == 100 * r + me + [0, np, 2 * np], r = 0, np - 1)]), 'a transpose')

  call MPI_Bcast(matrix, 1, row, 0, comm, error)
  call need(all(matrix(1, :) == [0, np, 2 * np]) .and. matrix(2, 1) == 100 * me + 1, 'a broadcast row')

  call MPI_Type_free(row, error)
  call MPI_Comm_free(comm, error)
  call MPI_Finalize(error)

contains

  subroutine need(ok, what)
    logical, intent(in) :: ok
    character(*), intent(in) :: what
    if (ok .and. error == MPI_SUCCESS) return
    print *, 'FAILED on rank', me, ': ', what
    error stop 1
  end subroutine

end program
