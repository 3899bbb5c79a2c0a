/* Built against MPICH: its queries answer no, and its other extensions raise. */
#include "../cases.h"

int main(void) {
    int flag = 1;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(!MPIX_Query_cuda_support() && !MPIX_Query_hip_support() && !MPIX_Query_ze_support());
    CHECK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &flag) == MPI_SUCCESS && !flag);
    flag = 1;
    CHECK(MPIX_Comm_test_threadcomm(WORLD, &flag) == MPI_SUCCESS && !flag);

    MPI_Irecv(&flag, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    CHECK(!MPIX_Request_is_complete(request));
    MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    CHECK(MPIX_Request_is_complete(request));
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    for (int call = 0; call < 3; call++) CHECK(MPIX_Comm_revoke(WORLD) == MPI_ERR_UNSUPPORTED_OPERATION);
    return MPI_Finalize();
}
