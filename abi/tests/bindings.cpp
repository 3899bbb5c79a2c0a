// The parts of MPICH's C++ bindings that need more of the C library than the standard's functions.
#include <cassert>
#include <cstring>
#include <mpi.h>

static int deleted, handled;

static int copy(const MPI::Comm &, int, void *, void *value, void *out, bool &keep) {
    *static_cast<void **>(out) = value;
    keep = true;
    return MPI::SUCCESS;
}

static int forget(MPI::Comm &comm, int, void *value, void *) {
    deleted += comm.Get_size() == 2 && value == &deleted;
    return MPI::SUCCESS;
}

static void add(const void *in, void *inout, int count, const MPI::Datatype &type) {
    assert(type == MPI::INT && count == 1);
    *static_cast<int *>(inout) += *static_cast<const int *>(in);
}

static void handle(MPI::Comm &, int *code, ...) { handled = *code; }

int main() {
    MPI::Init();
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    assert(std::strstr(version, "Swath"));

    MPI::Intracomm first = MPI::COMM_WORLD.Dup();
    first.Set_attr(MPI::Comm::Create_keyval(copy, forget, nullptr), &deleted);
    first.Dup().Free();
    assert(deleted == 1);

    int mine = 21, sum = 0;
    MPI::Op op;
    op.Init(add, true);
    first.Allreduce(&mine, &sum, 1, MPI::INT, op);
    op.Free();
    assert(sum == 42);

    first.Set_errhandler(MPI::Comm::Create_errhandler(handle));
    MPI_Send(&mine, 1, MPI_INT, 7, 0, first);
    assert(handled == MPI::ERR_RANK);

    first.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        first.Send(&mine, -1, MPI::INT, 0, 0);
    } catch (MPI::Exception &error) {
        handled = error.Get_error_class();
    }
    assert(handled == MPI::ERR_COUNT);
    MPI::Finalize();
}
