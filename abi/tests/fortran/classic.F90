! mpif.h, or with -DMODULE the mpi module, on two ranks. It also passes under MPICH's bindings.
#include "check.h"
module callbacks
#ifdef MODULE
  use mpi
#endif
  implicit none
#ifndef MODULE
  include 'mpif.h'
#endif
  integer, parameter :: wide = MPI_ADDRESS_KIND, world = MPI_COMM_WORLD
  integer(wide) :: deleted = 0
  integer :: raised = 0
contains
  subroutine add_state(comm, key, state, value, copy, flag, error)
    integer :: comm, key, error
    integer(wide) :: state, value, copy
    logical :: flag
    copy = value + state; flag = comm == world; error = MPI_SUCCESS
  end subroutine

  subroutine note_deleted(comm, key, value, state, error)
    integer :: comm, key, error
    integer(wide) :: value, state
    deleted = value; error = MPI_SUCCESS
  end subroutine

  subroutine note_error(comm, code)
    integer :: comm, code
    if (comm == world) raised = code
  end subroutine

  subroutine append_digits(input, inout, count, datatype)
    integer :: count, datatype, input(count), inout(count)
    if (datatype == MPI_INTEGER) inout = 10 * input + inout
  end subroutine

  subroutine query(state, status, error)
    integer(wide) :: state
    integer :: status(MPI_STATUS_SIZE), error
    status(MPI_TAG) = int(state); error = MPI_SUCCESS
  end subroutine

  subroutine release(state, error)
    integer(wide) :: state
    integer :: error
    deleted = state; error = MPI_SUCCESS
  end subroutine

  subroutine cancel(state, is_complete, error)
    integer(wide) :: state
    logical :: is_complete
    integer :: error
    deleted = merge(1, -1, is_complete); error = MPI_SUCCESS
  end subroutine
end module

program classic
  use callbacks
  implicit none
  integer :: error, rank, peer, status(MPI_STATUS_SIZE)
  logical :: flag
  call MPI_Init(error)
  call MPI_Comm_rank(world, rank, error)
  peer = 1 - rank
  call special_addresses
  call arrays_of_handles
  call strings
  call attributes
  call other_callbacks
  call removed_procedures
  call MPI_Finalize(error)
  if (rank == 0) print '(a)', 'PASS'
contains
  subroutine special_addresses
    integer, volatile :: value
    integer :: absolute, is_ignored_in_c
    integer(wide) :: address(1)
    value = rank + 1
    call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, world, error)
    CHECK(value == 3)
    call MPI_Get_address(value, address(1), error)
    call MPI_Type_create_struct(1, [1], address, [MPI_INTEGER], absolute, error)
    call MPI_Type_commit(absolute, error)
    value = rank + 10
    call MPI_Sendrecv_replace(MPI_BOTTOM, 1, absolute, peer, 7, peer, 7, world, MPI_STATUS_IGNORE, error)
    CHECK(value == peer + 10 .and. all(MPI_STATUS_IGNORE == 0))
    CHECK(is_ignored_in_c(MPI_STATUS_IGNORE) == 1 .and. is_ignored_in_c(status) == 0)
  end subroutine

  subroutine arrays_of_handles
    integer :: requests(3), indices(3), count, sent(2), index
    integer, volatile :: got(2)
    requests = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1, MPI_INTEGER, peer, 1, world, requests(2), error)
    call MPI_Irecv(got(2), 1, MPI_INTEGER, peer, 2, world, requests(3), error)
    call MPI_Send(rank, 1, MPI_INTEGER, peer, 2, world, error)
    call MPI_Waitany(3, requests, index, status, error)
    CHECK(index == 3 .and. status(MPI_SOURCE) == peer .and. status(MPI_TAG) == 2 .and. requests(3) == MPI_REQUEST_NULL)
    call MPI_Barrier(world, error)
    call MPI_Send(rank, 1, MPI_INTEGER, peer, 1, world, error)
    call MPI_Waitsome(3, requests, count, indices, MPI_STATUSES_IGNORE, error)
    CHECK(count == 1 .and. indices(1) == 2 .and. all(got == peer) .and. all(MPI_STATUSES_IGNORE == 0))
    call MPI_Testany(3, requests, index, flag, status, error)
    CHECK(flag .and. index == MPI_UNDEFINED)

    call MPI_Irecv(got, 1, MPI_INTEGER, peer, 3, world, requests(1), error)
    call MPI_Send(rank, 1, MPI_INTEGER, peer, 3, world, error)
    call wait_in_c(requests(1), status)
    CHECK(requests(1) == MPI_REQUEST_NULL .and. status(MPI_TAG) == 3)

    sent = [10, 20] + rank
    call MPI_Alltoallw(sent, [1, 1], [0, 4], [MPI_INTEGER, MPI_INTEGER], got, [1, 1], [0, 4], [MPI_INTEGER, MPI_INTEGER], &
                       world, error)
    CHECK(all(got == 10 * (rank + 1) + [0, 1]))
  end subroutine

  subroutine strings
    character(len=MPI_MAX_OBJECT_NAME) :: name
    character(len=8) :: value
    integer :: info, length
    call MPI_Comm_set_name(world, 'all ranks  ', error)
    call MPI_Comm_get_name(world, name, length, error)
    CHECK(name == 'all ranks' .and. length == 9)
    call MPI_Info_create(info, error)
    call MPI_Info_set(info, '  key ', ' a value  ', error)
    value = 'xxxxxxxx'; length = 3
    call MPI_Info_get_string(info, 'key', length, value, flag, error)
    CHECK(flag .and. value == 'a v' .and. length == 7)
    call MPI_Info_get(info, 'absent', 8, value, flag, error)
    CHECK(.not. flag .and. value == 'a v')
  end subroutine

  subroutine attributes
    integer(wide) :: value, attribute_in_c
    integer :: key, copy, small
    call MPI_Comm_get_attr(world, MPI_TAG_UB, value, flag, error)
    CHECK(flag .and. value == huge(0))
    call MPI_Comm_create_keyval(add_state, note_deleted, key, 5_wide, error)
    call MPI_Comm_set_attr(world, key, 2_wide**40, error)
    call MPI_Comm_dup(world, copy, error)
    call MPI_Comm_get_attr(copy, key, value, flag, error)
    CHECK(flag .and. value == 2_wide**40 + 5 .and. attribute_in_c(copy, key) == value)
    call MPI_Comm_free(copy, error)
    CHECK(deleted == value .and. copy == MPI_COMM_NULL)

    call MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, 0, error)
    call MPI_Attr_put(world, key, -7, error)
    call MPI_Comm_dup(world, copy, error)
    call MPI_Attr_get(copy, key, small, flag, error)
    CHECK(flag .and. small == -7)
  end subroutine

  subroutine other_callbacks
    integer :: handle, value
    integer(wide), save :: state = 42
    call MPI_Op_create(append_digits, .false., handle, error)
    call MPI_Allreduce(rank + 1, value, 1, MPI_INTEGER, handle, world, error)
    CHECK(value == 12)

    call MPI_Grequest_start(query, release, cancel, state, handle, error)
    call MPI_Cancel(handle, error)
    CHECK(deleted == -1)
    call MPI_Grequest_complete(handle, error)
    call MPI_Wait(handle, status, error)
    CHECK(status(MPI_TAG) == 42 .and. deleted == 42)

    call MPI_Comm_create_errhandler(note_error, handle, error)
    call MPI_Comm_set_errhandler(world, handle, error)
    call MPI_Send(rank, 1, MPI_INTEGER, 99, 0, world, error)
    CHECK(error == MPI_ERR_RANK .and. raised == MPI_ERR_RANK)
  end subroutine

  subroutine removed_procedures
    integer :: datatype, extent, record(4), addresses(2)
    raised = 0
    addresses = [0, 12]
#ifndef INTEL
    call MPI_Address(record, addresses(1), error)
    call MPI_Address(record(4), addresses(2), error)
#endif
    call MPI_Type_struct(2, [1, 1], addresses - addresses(1), [MPI_INTEGER, MPI_INTEGER], datatype, error)
    call MPI_Type_extent(datatype, extent, error)
    CHECK(extent == 16 .and. raised == 0)
  end subroutine
end program
