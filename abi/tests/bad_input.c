/* Bad input raises the right class, once, through the right handler, and spoils nothing. */
#include "cases.h"
#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

#define RAISES(class, call) (raised = 0, CHECK((call) == MPI_ERR_##class && raised == 1))
#define IGNORE MPI_STATUS_IGNORE

static int raised, value, values[8];
static MPI_Comm blamed;
static MPI_Request request;
static MPI_Status status;
static MPI_Datatype type;

static void on_comm(MPI_Comm *comm, int *code, ...) { raised++, blamed = *comm; }
static void on_file(MPI_File *file, int *code, ...) { raised++; }

static void count_errors(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_comm, &handler), MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_File_create_errhandler(on_file, &handler), MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    MPI_Errhandler_free(&handler);
}

static void messages_check_each_argument(int _) {
    count_errors();
    RAISES(BUFFER, MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    RAISES(BUFFER, MPI_Recv(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD, IGNORE));
    RAISES(COUNT, MPI_Send(&value, -1, MPI_INT, 0, 0, WORLD));
    RAISES(COUNT, MPI_Send_c(&value, LLONG_MAX / 2, MPI_INT, 0, 0, WORLD));
    RAISES(TYPE, MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    RAISES(RANK, MPI_Send(&value, 1, MPI_INT, ranks, 0, WORLD));
    RAISES(RANK, MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    RAISES(RANK, MPI_Irecv(&value, 1, MPI_INT, MPI_ROOT, 0, WORLD, &request));
    RAISES(RANK, MPI_Iprobe(-77, 0, WORLD, &value, IGNORE));
    RAISES(TAG, MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    RAISES(COMM, MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
    RAISES(ARG, MPI_Isend(&value, 1, MPI_INT, 0, 0, WORLD, NULL));
    RAISES(ARG, MPI_Iprobe(0, 0, WORLD, NULL, IGNORE));
    RAISES(ARG, MPI_Get_count(IGNORE, MPI_INT, &value));
    RAISES(BUFFER, MPI_Bsend(&value, 1, MPI_INT, 0, 0, WORLD));
    RAISES(RANK, MPI_Sendrecv(&value, 1, MPI_INT, ranks, 0, values, 1, MPI_INT, 0, 0, WORLD, IGNORE));
    RAISES(TAG, MPI_Sendrecv(&value, 1, MPI_INT, 0, 0, values, 1, MPI_INT, 0, -7, WORLD, IGNORE));
    for (int tag = -4; tag < 0; tag++)
        if (tag != MPI_ANY_TAG) RAISES(TAG, MPI_Irecv(&value, 1, MPI_INT, 0, tag, WORLD, &request));
    MPI_Message none = MPI_MESSAGE_NULL;
    RAISES(REQUEST, MPI_Mrecv(&value, 1, MPI_INT, &none, IGNORE));
    /* None of those sent or posted anything. */
    MPI_Barrier(WORLD);
    CHECK((MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &value, IGNORE), !value));
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, !rank, 0, &value, 1, MPI_INT, !rank, 0, WORLD, IGNORE);
    CHECK(value == !rank);
}

static void requests_check_each_argument(int _) {
    count_errors();
    MPI_Request null = MPI_REQUEST_NULL, stale, foreign = (MPI_Request)WORLD;
    MPI_Isend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    stale = request;
    RAISES(REQUEST, MPI_Start(&request));
    RAISES(REQUEST, MPI_Grequest_complete(request));
    RAISES(ARG, MPI_Test(&request, NULL, IGNORE));
    RAISES(ARG, MPI_Waitsome(1, &request, &value, NULL, &status));
    RAISES(ARG, MPI_Waitany(1, &request, NULL, IGNORE));
    CHECK(MPI_Wait(&request, IGNORE) == MPI_SUCCESS);
    RAISES(REQUEST, MPI_Wait(&stale, IGNORE));
    RAISES(REQUEST, MPI_Waitall(1, &stale, &status));
    RAISES(REQUEST, MPI_Testsome(1, &foreign, &value, values, &status));
    RAISES(REQUEST, MPI_Test(&foreign, &value, IGNORE));
    RAISES(REQUEST, MPI_Request_get_status(stale, &value, IGNORE));
    RAISES(REQUEST, MPI_Request_free(&stale));
    RAISES(REQUEST, MPI_Request_free(&null));
    RAISES(REQUEST, MPI_Cancel(&null));
    RAISES(REQUEST, MPI_Start(&null));
    RAISES(ARG, MPI_Wait(NULL, IGNORE));
    RAISES(ARG, MPI_Waitall(1, NULL, &status));
    RAISES(ARG, MPI_Startall(1, NULL));
    RAISES(ARG, MPI_Grequest_start(NULL, NULL, NULL, NULL, &request));
}

static void freed_and_foreign_handles_are_refused(int _) {
    count_errors();
    MPI_Comm comm, stale_comm, world = WORLD;
    MPI_Group group, stale_group;
    MPI_Info info, stale_info;
    MPI_Datatype stale_type, predefined = MPI_INT;
    MPI_Op sum = MPI_SUM;
    MPI_Comm_dup(WORLD, &comm), stale_comm = comm, MPI_Comm_free(&comm);
    MPI_Comm_group(WORLD, &group), stale_group = group, MPI_Group_free(&group);
    MPI_Info_create(&info), stale_info = info, MPI_Info_free(&info);
    MPI_Type_contiguous(2, MPI_INT, &type), stale_type = type, MPI_Type_free(&type);
    for (int i = 0; i < 2000; i++) {
        MPI_Type_contiguous(2, MPI_INT, &type);
        RAISES(TYPE, MPI_Type_size(stale_type, &value));
        RAISES(COMM, MPI_Barrier((MPI_Comm)type));
        MPI_Type_free(&type);
    }
    RAISES(COMM, MPI_Comm_rank(stale_comm, &value));
    RAISES(COMM, MPI_Comm_free(&stale_comm));
    RAISES(COMM, MPI_Comm_free(&world));
    RAISES(COMM, MPI_Comm_size((MPI_Comm)MPI_SUM, &value));
    RAISES(COMM, MPI_Comm_size((MPI_Comm)0, &value));
    RAISES(GROUP, MPI_Group_size(stale_group, &value));
    RAISES(INFO, MPI_Info_set(stale_info, "key", "value"));
    RAISES(INFO, MPI_Comm_set_info(WORLD, stale_info));
    RAISES(TYPE, MPI_Type_free(&predefined));
    RAISES(TYPE, MPI_Type_size((MPI_Datatype)WORLD, &value));
    RAISES(OP, MPI_Op_free(&sum));
    RAISES(ERRHANDLER, MPI_Comm_set_errhandler(WORLD, MPI_ERRHANDLER_NULL));
    RAISES(FILE, MPI_File_sync(MPI_FILE_NULL));
    RAISES(FILE, MPI_File_sync((MPI_File)&value));
    RAISES(KEYVAL, MPI_Comm_set_attr(WORLD, MPI_TAG_UB, &value));
    RAISES(KEYVAL, MPI_Comm_delete_attr(WORLD, MPI_KEYVAL_INVALID));
    RAISES(BASE, MPI_Free_mem(&value));
}

static void datatypes_check_each_argument(int _) {
    count_errors();
    MPI_Datatype huge, loose;
    int position = 0;
    MPI_Type_vector(2, 1, 2, MPI_INT, &loose);
    RAISES(TYPE, MPI_Send(values, 1, loose, 0, 0, WORLD));
    RAISES(TYPE, MPI_Bcast(values, 1, loose, 0, WORLD));
    RAISES(TYPE, MPI_Pack(values, 1, loose, values + 4, 16, &position, WORLD));
    RAISES(COUNT, MPI_Type_contiguous(-1, MPI_INT, &type));
    RAISES(ARG, MPI_Type_vector(1, -1, 1, MPI_INT, &type));
    RAISES(ARG, MPI_Type_indexed(1, NULL, values, MPI_INT, &type));
    RAISES(ARG, MPI_Type_contiguous(1, MPI_INT, NULL));
    RAISES(TYPE, MPI_Type_create_struct(1, values, (MPI_Aint[]){0}, (MPI_Datatype[]){MPI_DATATYPE_NULL}, &type));
    RAISES(ARG, MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){2}, MPI_ORDER_C, MPI_INT, &type));
    RAISES(ARG, MPI_Type_create_subarray(1, (int[]){4}, (int[]){1}, (int[]){0}, -1, MPI_INT, &type));
    MPI_Type_create_resized(MPI_INT, 0, LONG_MAX / 2, &huge), MPI_Type_commit(&huge);
    RAISES(ARG, MPI_Type_contiguous(5, huge, &type));
    RAISES(COUNT, MPI_Send(values, 5, huge, 0, 0, WORLD));
    RAISES(ARG, MPI_Allgatherv(values, 1, MPI_INT, values, (int[]){1}, (int[]){5}, huge, WORLD));
    RAISES(TRUNCATE, MPI_Pack(values, 2, MPI_INT, values + 4, 7, &position, WORLD));
    RAISES(ARG, MPI_Unpack(values, 4, (int[]){5}, &value, 1, MPI_INT, WORLD));
    RAISES(UNSUPPORTED_DATAREP, MPI_Pack_external_size("native", 1, MPI_INT, (MPI_Aint[]){0}));
    RAISES(ARG, MPI_Type_get_contents(loose, 2, 0, 1, values, NULL, &type));
    RAISES(TYPE, MPI_Type_get_contents(MPI_INT, 8, 0, 1, values, NULL, &type));
    CHECK(position == 0);
}

static void collectives_check_each_argument(int _) {
    count_errors();
    MPI_Comm comm;
    MPI_Group group, part;
    double real = 0;
    RAISES(ROOT, MPI_Bcast(&value, 1, MPI_INT, ranks, WORLD));
    RAISES(ROOT, MPI_Gather(&value, 1, MPI_INT, values, 1, MPI_INT, -1, WORLD));
    RAISES(OP, MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_BAND, WORLD));
    RAISES(OP, MPI_Allreduce(&value, values, 1, MPI_INT, MPI_OP_NULL, WORLD));
    RAISES(BUFFER, MPI_Allreduce(&value, NULL, 1, MPI_INT, MPI_SUM, WORLD));
    RAISES(BUFFER, MPI_Allreduce(&value, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD));
    RAISES(BUFFER, MPI_Allgatherv(&value, 1, MPI_INT, NULL, (int[]){1, 1}, (int[]){1, 2}, MPI_INT, WORLD));
    RAISES(COUNT, MPI_Reduce_scatter(values, &value, (int[]){1, -1}, MPI_INT, MPI_SUM, WORLD));
    RAISES(ARG, MPI_Alltoallv(values, NULL, values, MPI_INT, values, values, values, MPI_INT, WORLD));
    RAISES(ARG, MPI_Ibarrier(WORLD, NULL));
    RAISES(ARG, MPI_Comm_split(WORLD, -5, 0, &comm));
    RAISES(TOPOLOGY, MPI_Cartdim_get(WORLD, &value));
    RAISES(DIMS, MPI_Dims_create(7, 2, (int[]){2, 0}));
    MPI_Comm_group(WORLD, &group);
    RAISES(RANK, MPI_Group_incl(group, 2, (int[]){1, 1}, &part));
    RAISES(RANK, MPI_Group_excl(group, 1, (int[]){-1}, &part));
}

static void errors_reach_their_own_handler_with_their_cause(int _) {
    count_errors();
    MPI_Comm comm;
    MPI_File file;
    MPI_Group group;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Comm_dup(WORLD, &comm);
    RAISES(COUNT, MPI_Recv(&value, -3, MPI_INT, 0, 0, comm, IGNORE));
    CHECK((MPI_Error_string(MPI_ERR_COUNT, text, &value), blamed == comm && strstr(text, "count is -3")));
    RAISES(COMM, MPI_Comm_remote_group(comm, &group));
    MPI_Error_string(MPI_ERR_COMM, text, &value);
    CHECK(blamed == comm && strstr(text, "not an intercommunicator"));
    RAISES(TYPE, MPI_Type_size(MPI_DATATYPE_NULL, &value));
    CHECK(blamed == WORLD);
    blamed = MPI_COMM_NULL;
    RAISES(NO_SUCH_FILE, MPI_File_open(comm, "/no/such/file", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    RAISES(AMODE, MPI_File_open(comm, "/dev/null", MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_INFO_NULL, &file));
    RAISES(AMODE, MPI_File_open(comm, "/dev/null", MPI_MODE_RDONLY | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    MPI_File_open(comm, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    RAISES(ARG, MPI_File_read_at(file, -1, &value, 1, MPI_INT, IGNORE));
    RAISES(ARG, MPI_File_seek_shared(file, -1, MPI_SEEK_SET));
    CHECK(blamed == MPI_COMM_NULL);
    MPI_File_close(&file);
    RAISES(OTHER, MPI_Init(NULL, NULL));
}

/* Runs this program again, outside any job, where it calls MPI_Comm_rank `when`. */
static void call_outside_mpi_is_fatal(int _) {
    for (const char **when = (const char *[]){"before MPI_Init", "after MPI_Finalize", NULL}; *when; when++) {
        char command[200], printed[500] = "";
        sprintf(command, "env -u PMI_FD -u PMI_RANK -u PMI_SIZE OUTSIDE=%c /proc/%d/exe 2>&1", **when, getpid());
        FILE *output = popen(command, "r");
        CHECK(fread(printed, 1, sizeof printed - 1, output) > 0);
        int ending = pclose(output);
        CHECK(WIFEXITED(ending) && WEXITSTATUS(ending) == MPI_ERR_OTHER);
        CHECK(strstr(printed, "MPI_Comm_rank") && strstr(printed, *when));
    }
}

__attribute__((constructor)) static void outside(void) {
    const char *when = getenv("OUTSIDE");
    if (!when) return;
    if (*when == 'a') MPI_Init(NULL, NULL), MPI_Finalize();
    MPI_Comm_rank(WORLD, &value);
    exit(0);
}

static void error_of_no_object_is_fatal_by_default(int _) {
    say("ARMED");
    MPI_Close_port("");
}

static const struct test_case cases[] = {
    CASE(messages_check_each_argument, 2),
    CASE(requests_check_each_argument, 1),
    CASE(freed_and_foreign_handles_are_refused, 1),
    CASE(datatypes_check_each_argument, 1),
    CASE(collectives_check_each_argument, 2),
    CASE(errors_reach_their_own_handler_with_their_cause, 2),
    CASE(call_outside_mpi_is_fatal, 1),
    {"error_of_no_object_is_fatal_by_default", error_of_no_object_is_fatal_by_default, 0, 1, 1, 0},
};
RUN_CASES(cases)
