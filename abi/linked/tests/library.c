// Stands for a library such as HDF5, which gets its communicator from a Rust program.
#include <mpi.h>
#include <stddef.h>

#define CHECK(condition) \
    if (!(condition)) return __LINE__
#define TRY(call) CHECK((call) == MPI_SUCCESS)

static int ranks_at_the_end;

static int count_ranks(MPI_Comm comm, int key, void *value, void *state) {
    int one = 1;
    return MPI_Allreduce(&one, &ranks_at_the_end, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

int get_ranks_at_the_end(void) { return ranks_at_the_end; }

// Writes each member's rank in the world, and sends it to the next member with tag 7.
// Returns the line that failed, or 0.
int write_ranks(MPI_Comm comm, MPI_Fint number, const char *path) {
    int flag, key, rank, size, in_world;
    TRY(MPI_Initialized(&flag));
    CHECK(flag && MPI_Comm_f2c(number) == comm);
    TRY(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_ranks, &key, NULL));
    TRY(MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL));
    TRY(MPI_Comm_rank(comm, &rank));
    TRY(MPI_Comm_size(comm, &size));
    TRY(MPI_Comm_rank(MPI_COMM_WORLD, &in_world));

    MPI_Comm own;
    MPI_File file;
    TRY(MPI_Comm_dup(comm, &own));
    CHECK(MPI_Send(&rank, 1, MPI_INT, size, 0, own) == MPI_ERR_RANK);
    TRY(MPI_File_open(own, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    TRY(MPI_File_write_at_all(file, rank * sizeof(int), &in_world, 1, MPI_INT, MPI_STATUS_IGNORE));
    TRY(MPI_File_close(&file));
    TRY(MPI_Comm_free(&own));
    TRY(MPI_Send(&in_world, 1, MPI_INT, (rank + 1) % size, 7, comm));
    return 0;
}

// Leaves a large send to the finalizing, as C programs may.
int send_and_forget(int to) {
    static int data[100000] = {42};
    MPI_Request request;
    TRY(MPI_Isend(data, 100000, MPI_INT, to, 0, MPI_COMM_WORLD, &request));
    TRY(MPI_Request_free(&request));
    return 0;
}

int is_valid(MPI_Comm comm) {
    int size;
    return MPI_Comm_size(comm, &size) == MPI_SUCCESS;
}
