! The calls that the odd ranks of languages.c make.
subroutine sum_in_fortran(total) bind(c)
  implicit none
  include 'mpif.h'
  integer :: total, copy, request, error

  call MPI_Comm_split(MPI_COMM_WORLD, 0, 0, copy, error)
  call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, copy, request, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Comm_free(copy, error)
end subroutine
