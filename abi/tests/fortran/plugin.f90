integer function count_ranks()
  implicit none
  include 'mpif.h'
  integer :: error
  count_ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, count_ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
end function
