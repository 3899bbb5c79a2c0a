! The mpi_f08 module, on two ranks. Every buffer is an array section.
#include "check.h"
module representation
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
contains
  subroutine add_state(userbuf, datatype, count, filebuf, position, state, ierror)
    type(c_ptr), value :: userbuf, filebuf
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    integer, pointer :: from(:), to(:)
    call c_f_pointer(userbuf, from, [position + count])
    call c_f_pointer(filebuf, to, [count])
    to = from(position + 1:) + int(state); ierror = MPI_SUCCESS
  end subroutine

  subroutine measure(datatype, extent, state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: ierror
    extent = merge(4, 0, datatype == MPI_INTEGER); ierror = MPI_SUCCESS
  end subroutine
end module

program modern
  use representation
  implicit none
  type(MPI_Comm), parameter :: world = MPI_COMM_WORLD
  integer, asynchronous :: mine(6, 5, 4), got(6, 5, 4)
  integer :: theirs(6, 5, 4), expected(6, 5, 4), rank, peer, error, i, is_ignored_in_c
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
  call MPI_Init()
  call MPI_Comm_rank(comm=world, rank=rank)
  peer = 1 - rank
  mine = reshape([(1000 * rank + i, i = 1, size(mine))], shape(mine))
  theirs = mine + 1000 * (peer - rank)
  CHECK(is_ignored_in_c(MPI_STATUS_IGNORE) == 1 .and. world /= MPI_COMM_SELF)
  call every_count
  call other_elements
  call collectives
  call persistent_copies
  call neighbours
  call components
  call windows
  call files
  call MPI_Finalize()
  if (rank == 0) print '(a)', 'PASS'
contains
  subroutine every_count
    integer :: flat(24), count, received
    do count = 0, 24
      got = 0; expected = 0
      call MPI_Irecv(got(6:1:-2, 2:5, 1:4:3), count, MPI_INTEGER, peer, 0, world, requests(1))
      call MPI_Isend(mine(1:6:5, 1:5:2, :), int(count, MPI_COUNT_KIND), MPI_INTEGER, peer, 0, world, requests(2))
      call MPI_Wait(requests(1), status)
      call MPI_Waitall(2, array_of_requests=requests, array_of_statuses=MPI_STATUSES_IGNORE)
      call MPI_Get_count(status, MPI_INTEGER, received)
      flat = pack(theirs(1:6:5, 1:5:2, :), .true.)
      flat(count + 1:) = 0
      expected(6:1:-2, 2:5, 1:4:3) = reshape(flat, [3, 4, 2])
      CHECK(all(got == expected) .and. received == count)
    end do
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN)
    call MPI_Send(mine(1, :, 1), 6, MPI_INTEGER, peer, 0, world, error)
    CHECK(error == MPI_ERR_BUFFER)
    call MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL)
  end subroutine

  ! The datatype is smaller than an element, and then larger.
  subroutine other_elements
    character(len=3), asynchronous :: words(4)
    integer :: bytes
    words = merge(['one', 'two', 'six', 'ten'], ['---', '---', '---', '---'], rank == 0)
    call MPI_Bcast(words(::2), 5, MPI_CHARACTER, 0, world)
    CHECK(rank == 0 .or. all(words == ['one', '---', 'si-', '---']))
    call MPI_Ibcast(words(2::2), 6, MPI_CHARACTER, 0, world, requests(1))
    call MPI_Wait(requests(1), status)
    CHECK(words(2) == 'two' .and. words(4) == 'ten')
    call MPI_Sizeof(words, bytes)
    CHECK(bytes == 1)

    got = 0
    call MPI_Irecv(got(1, :, 1), 2, MPI_2INTEGER, peer, 0, world, requests(1))
    got(1, 5, 1) = -1
    call MPI_Send(mine(2, :, 1), 2, MPI_2INTEGER, peer, 0, world)
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    CHECK(all(got(1, :, 1) == [theirs(2, 1:4, 1), -1]) .and. count(got /= 0) == 5)
  end subroutine

  subroutine collectives
    logical :: is_done
    got = mine; expected = mine
    ! A message arrives in the last element, during a call that works on a copy of the section.
    call MPI_Irecv(got(2, 5, 4), 1, MPI_INTEGER, peer, 0, world, requests(1))
    call MPI_Sendrecv(-1, 1, MPI_INTEGER, peer, 0, got(2, :, :), 0, MPI_INTEGER, MPI_PROC_NULL, 0, world, status)
    call MPI_Allreduce(MPI_IN_PLACE, got(2, :, :), 19, MPI_INTEGER, MPI_SUM, world)
    call MPI_Wait(requests(1), status)
    expected(2, :, :) = mine(2, :, :) + theirs(2, :, :)
    expected(2, 5, 4) = -1
    call MPI_Iallreduce(mine(::2, 1, 1), got(4, 1, :3), 3, MPI_INTEGER, MPI_SUM, world, requests(1))
    expected(4, 1, :3) = mine(::2, 1, 1) + theirs(::2, 1, 1)
    call MPI_Iallgather(mine(1, :2, 1), 2, MPI_INTEGER, got(6, 5, :), 2, MPI_INTEGER, world, requests(2))
    expected(6, 5, :) = [1, 7, 1001, 1007]
    is_done = .false.
    do while (.not. is_done)
      call MPI_Testall(2, requests, is_done, MPI_STATUSES_IGNORE)
    end do
    CHECK(all(got == expected))
  end subroutine

  subroutine persistent_copies
    integer :: round
    call MPI_Send_init(got(1, :4, 1), 2, MPI_2INTEGER, peer, 0, world, requests(1))
    call MPI_Recv_init(got(2, :4, 1), 2, MPI_2INTEGER, peer, 0, world, requests(2))
    do round = 1, 3
      got = 0
      got(1, :, 1) = mine(1, :, min(round, 2))
      call MPI_Startall(2, requests)
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      CHECK(all(got(2, :4, 1) == theirs(1, :4, min(round, 2))))
    end do
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))
  end subroutine

  subroutine neighbours
    type(MPI_Comm) :: pair
    integer :: sources, destinations
    logical :: is_weighted
    call MPI_Dist_graph_create_adjacent(world, 1, [peer], MPI_UNWEIGHTED, 1, [peer], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., pair)
    call MPI_Dist_graph_neighbors_count(pair, sources, destinations, is_weighted)
    got = 0
    call MPI_Neighbor_alltoallw_init(mine(1, :, 1), [2], [4_MPI_ADDRESS_KIND], [MPI_INTEGER], &
                                     got(3, :, 1), [1], [0_MPI_ADDRESS_KIND], [MPI_2INTEGER], pair, MPI_INFO_NULL, requests(1))
    call MPI_Start(requests(1))
    call MPI_Wait(requests(1), status)
    CHECK(.not. is_weighted .and. all(got(3, :, 1) == [theirs(1, 2:3, 1), 0, 0, 0]))
    call MPI_Request_free(requests(1))
  end subroutine

  ! One component of an array of records, and a communicator that a request makes.
  subroutine components
    type particle
      real(8) :: position(3)
      integer :: cell
    end type
    type(particle), asynchronous :: particles(4)
    type(MPI_Comm), asynchronous :: copy
    call MPI_Comm_idup(world, copy, requests(1))
    call MPI_Wait(requests(1), status)
    particles = particle(0, 0)
    call MPI_Irecv(particles%cell, 4, MPI_INTEGER, peer, 0, copy, requests(1))
    call MPI_Send(mine(1, 1, :), 4, MPI_INTEGER, peer, 0, copy)
    call MPI_Wait(requests(1), status)
    CHECK(all(particles%cell == theirs(1, 1, :)))
    call MPI_Allreduce(MPI_IN_PLACE, particles%cell, 4, MPI_INTEGER, MPI_MAX, copy)
    CHECK(all(particles%cell == max(mine(1, 1, :), theirs(1, 1, :))) .and. all(particles%position(1) == 0))
  end subroutine

  subroutine windows
    type(MPI_Win) :: window
    type(c_ptr) :: base
    integer, pointer, asynchronous :: memory(:)
    call MPI_Win_allocate(40_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, world, base, window)
    call c_f_pointer(base, memory, [10])
    memory = 1; got = 0
    call MPI_Win_fence(0, window)
    call MPI_Accumulate(mine(3, :, 1:2), 7, MPI_INTEGER, peer, 0_MPI_ADDRESS_KIND, 7, MPI_INTEGER, MPI_SUM, window)
    call MPI_Win_fence(0, window)
    call MPI_Get(got(1, :, 1), 5, MPI_INTEGER, peer, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, window)
    call MPI_Win_fence(0, window)
    CHECK(all(memory == 1 + [theirs(3, :, 1), theirs(3, :2, 2), 0, 0, 0]) .and. all(got(1, :, 1) == 1 + mine(3, :, 1)))
    call MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN)
    call MPI_Get(got(1, :, 1), 1, MPI_2INTEGER, peer, 0_MPI_ADDRESS_KIND, 1, MPI_2INTEGER, window, error)
    CHECK(error == MPI_ERR_BUFFER)
    call MPI_Win_free(window)
  end subroutine

  subroutine files
    type(MPI_File) :: file
    call MPI_Register_datarep('plus ', MPI_CONVERSION_FN_NULL, add_state, measure, 7_MPI_ADDRESS_KIND)
    call MPI_File_open(world, 'numbers', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, file)
    call MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL)
    call MPI_File_set_view(file, 100_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'plus', MPI_INFO_NULL)
    call MPI_File_write_at(file, 0_MPI_OFFSET_KIND, mine(:5, 2, 1), 5, MPI_INTEGER, status)
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, got(2, :, 2), 5, MPI_INTEGER, status)
    CHECK(all(got(2, :, 2) == mine(:5, 2, 1) + 7))
    call MPI_File_close(file)
  end subroutine
end program
