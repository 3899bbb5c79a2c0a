/* How C's arguments reach the collectives: displacements, MPI_IN_PLACE, large counts, callbacks. */
#include "cases.h"

enum { RANKS = 3 };
#define SAME(array, ...) CHECK(!memcmp(array, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})))

static int all[8];
static MPI_Request request;

static void insignificant_arguments_are_not_looked_at(int _) {
    int own[2] = {rank, rank}, root = rank == 1;
    MPI_Count counts[] = {2, 1, 1};
    MPI_Aint places[] = {3, 0, 1};
    all[0] = 1, all[2] = 9;
    if (root) MPI_Gatherv_c(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, all, counts, places, MPI_INT, 1, WORLD);
    else MPI_Gatherv_c(own, counts[rank], MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 1, WORLD);
    if (root) SAME(all, 1, 2, 9, 0, 0);
    if (root) MPI_Iscatter(all, 1, MPI_INT, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, 1, WORLD, &request);
    else MPI_Iscatter(NULL, -1, MPI_DATATYPE_NULL, own, 1, MPI_INT, 1, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(own[0] == (rank == 2 ? 9 : 1));
    MPI_Reduce(root ? MPI_IN_PLACE : own, root ? own : NULL, 1, MPI_INT, MPI_SUM, 1, WORLD);
    CHECK(!root || own[0] == 11);
    MPI_Exscan(&ranks, rank ? own : NULL, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(!rank || own[0] == rank * ranks);
}

static void each_peer_has_its_own_type_and_place(int _) {
    int ones[] = {1, 1, 1}, places[] = {8, 4, 0};
    MPI_Datatype types[RANKS];
    for (int peer = 0; peer < RANKS; peer++) types[peer] = MPI_INT, all[2 - peer] = 10 * rank + peer;
    MPI_Ialltoallw(MPI_IN_PLACE, NULL, NULL, NULL, all, ones, places, types, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    SAME(all, 20 + rank, 10 + rank, rank);
}

static void a_share_of_a_reduction_replaces_the_input(int _) {
    for (int i = 0; i < 4; i++) all[i] = i + rank;
    MPI_Reduce_scatter(MPI_IN_PLACE, all, (int[]){1, 0, 3}, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) SAME(all, 3);
    if (rank == 2) SAME(all, 6, 9, 12);
}

/* Appends decimal digits, which does not commute. */
static void append(void *in, void *inout, int *count, MPI_Datatype *type) {
    int size = 0, *left = in, *right = inout;
    CHECK((MPI_Type_size(*type, &size), size == 8));
    for (int i = 0; i < 2 * *count; i += 2) right[i] += left[i] * right[i + 1], right[i + 1] *= left[i + 1];
}

static void a_reduction_outlives_its_operation_and_datatype(int _) {
    MPI_Op op;
    MPI_Datatype digits;
    int own[] = {rank + 1, 10};
    MPI_Op_create(append, 0, &op), MPI_Type_contiguous(2, MPI_INT, &digits), MPI_Type_commit(&digits);
    MPI_Iallreduce(own, all, 1, digits, op, WORLD, &request);
    MPI_Op_free(&op), MPI_Type_free(&digits), MPI_Wait(&request, MPI_STATUS_IGNORE);
    SAME(all, 123, 1000);
}

static void long_doubles_keep_their_precision(int _) {
    long double sum = rank ? 0x1p-60L : 1;
    struct { long double value; int place; } least = {1 - rank % 2 * 0x1p-60L, rank};
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &least, 1, MPI_LONG_DOUBLE_INT, MPI_MINLOC, WORLD);
    CHECK(sum == 1 + 0x1p-59L && least.place == 1);
}

static const struct test_case cases[] = {
    CASE(insignificant_arguments_are_not_looked_at, RANKS),
    CASE(each_peer_has_its_own_type_and_place, RANKS),
    CASE(a_share_of_a_reduction_replaces_the_input, RANKS),
    CASE(a_reduction_outlives_its_operation_and_datatype, RANKS),
    CASE(long_doubles_keep_their_precision, RANKS),
};
RUN_CASES(cases)
