! Each rank prints: rank, size and the all-reduced sum.
program ranks
    implicit none
    include 'mpif.h'
    integer :: rank, size, total, error

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, size, error)
    call MPI_Allreduce(rank + 1, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    print '(i0, 1x, i0, 1x, i0)', rank, size, total
    call MPI_Finalize(error)
end program
