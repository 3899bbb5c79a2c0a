/* Intercommunicators between ranks 1 and 3 and the others, and communicators with no parent. */
#include "cases.h"

enum { RANKS = 5 };
#define SAME(array, ...) CHECK(!memcmp(array, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})))
#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)

static MPI_Comm half, inter;
static int odd, own, remote;

static int size_of(MPI_Comm comm) { int size; return MPI_Comm_size(comm, &size), size; }
static int rank_in(MPI_Comm comm) { int at; return MPI_Comm_rank(comm, &at), at; }
static int compare(MPI_Comm one, MPI_Comm other) { int result; return MPI_Comm_compare(one, other, &result), result; }

static int remote_sum(MPI_Comm comm) {
    int sum = -1;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    return sum;
}

/* The leaders are the last rank of each half, and only they give a bridge. */
static void join(void) {
    odd = rank % 2, own = rank / 2;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_split(WORLD, odd, 0, &half);
    CHECK(!MPI_Intercomm_create(half, 2 - odd, rank >= 3 ? WORLD : MPI_COMM_NULL, rank >= 3 ? 7 - rank : -5, 9, &inter));
    MPI_Comm_remote_size(inter, &remote);
    CHECK(remote == 2 + odd && size_of(inter) == 3 - odd && rank_in(inter) == own);
}

static void messages_name_ranks_of_the_remote_group(int _) {
    MPI_Request wildcard;
    MPI_Status status;
    MPI_Group group, world;
    int value, flag, translated[2];
    MPI_Irecv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wildcard);
    join();
    MPI_Cancel(&wildcard), MPI_Wait(&wildcard, &status), MPI_Test_cancelled(&status, &flag);
    CHECK(flag && (MPI_Comm_test_inter(inter, &flag), flag));
    for (int to = 0; to < remote; to++) MPI_Send(&rank, 1, MPI_INT, to, 1, inter);
    for (int left = remote; left > 0; left--) {
        MPI_Probe(MPI_ANY_SOURCE, 1, inter, &status);
        MPI_Recv(&value, 1, MPI_INT, status.MPI_SOURCE, 1, inter, &status);
        CHECK(value == 2 * status.MPI_SOURCE + !odd);
    }
    FAILS(RANK, MPI_Send(&rank, 1, MPI_INT, remote, 1, inter));
    MPI_Comm_remote_group(inter, &group), MPI_Comm_group(WORLD, &world);
    MPI_Group_translate_ranks(group, 2, (int[]){0, 1}, world, translated);
    SAME(translated, !odd, 2 + !odd);
}

static void children_keep_both_groups(int _) {
    MPI_Comm made;
    MPI_Group group, last;
    MPI_Request request;
    join();
    MPI_Comm_idup(inter, &made, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(compare(inter, made) == MPI_CONGRUENT && remote_sum(made) == (odd ? 6 : 4));
    MPI_Comm_split(inter, 0, odd ? -rank : 0, &made);
    CHECK(compare(inter, made) == MPI_SIMILAR && compare(inter, half) == MPI_UNEQUAL);
    MPI_Comm_split(inter, own, 0, &made);
    CHECK(rank == 4 ? made == MPI_COMM_NULL : remote_sum(made) == (rank ^ 1));
    MPI_Comm_group(inter, &group), MPI_Group_incl(group, 1, (int[]){2 - odd}, &last);
    MPI_Comm_create(inter, last, &made);
    CHECK(rank < 3 ? made == MPI_COMM_NULL : remote_sum(made) == 7 - rank);
    for (int high = 0; high < 2; high++) {
        MPI_Intercomm_merge(inter, odd == high, &made);
        CHECK(rank_in(made) == (odd == high ? remote + own : own) && remote_sum(made) == 10);
    }
}

static void a_roots_group_gives_no_other_argument(int _) {
    int root = rank % 2 ? rank == 3 ? MPI_ROOT : MPI_PROC_NULL : 1, value = rank, all[4] = {0};
    MPI_Request request;
    join();
    if (rank == 1) {
        MPI_Gatherv(NULL, -1, MPI_DATATYPE_NULL, NULL, NULL, NULL, MPI_DATATYPE_NULL, root, inter);
        MPI_Ireduce(NULL, NULL, -1, MPI_DATATYPE_NULL, MPI_OP_NULL, root, inter, &request);
    } else {
        MPI_Gatherv(odd ? NULL : &value, 1, MPI_INT, all, (int[]){1, 1, 1}, (int[]){3, 2, 0}, MPI_INT, root, inter);
        MPI_Ireduce(odd ? NULL : &value, odd ? all + 1 : NULL, 1, MPI_INT, MPI_SUM, root, inter, &request);
    }
    CHECK(!MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (rank == 3) SAME(all, 4, 6, 2, 0);
    CHECK(!MPI_Scatter(rank == 3 ? all : NULL, 1, MPI_INT, odd ? NULL : &value, 1, MPI_INT, root, inter));
    CHECK(odd || value == ((int[]){4, 6, 2})[own]);
    CHECK(!MPI_Bcast(rank == 1 ? NULL : &value, 1, MPI_INT, root, inter) && value == (rank == 1 ? 1 : 3));
}

static void blocks_follow_the_remote_group(int _) {
    int out[6], in[6];
    MPI_Request request;
    join();
    MPI_Allgather_init(out, 1, MPI_INT, in, 1, MPI_INT, inter, MPI_INFO_NULL, &request);
    for (int run = 0; run < 3; run++) {
        out[0] = rank + run, MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int from = 0; from < remote; from++) CHECK(in[from] == 2 * from + !odd + run);
    }
    for (int i = 0; i < 6; i++) out[i] = 10 * rank + i;
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, inter);
    for (int from = 0; from < remote; from++) CHECK(in[from] == 10 * (2 * from + !odd) + own);
    MPI_Reduce_scatter_block(out, in, remote, MPI_INT, MPI_MAX, inter);
    CHECK(in[0] == (odd ? 40 : 30) + own * remote);
}

static void what_needs_one_group_is_refused(int _) {
    MPI_Comm made;
    MPI_Group group;
    MPI_Win window;
    MPI_File file;
    int value, one[] = {1};
    join(), MPI_Comm_group(inter, &group);
    FAILS(COMM, MPI_Scan(&rank, &value, 1, MPI_INT, MPI_SUM, inter));
    FAILS(COMM, MPI_Cart_create(inter, 1, one, one, 0, &made));
    FAILS(COMM, MPI_Dist_graph_create(inter, 0, NULL, NULL, NULL, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &made));
    FAILS(COMM, MPI_Comm_create_group(inter, group, 0, &made));
    FAILS(COMM, MPI_Intercomm_create(inter, 0, WORLD, 0, 0, &made));
    FAILS(COMM, MPI_Win_create_dynamic(MPI_INFO_NULL, inter, &window));
    FAILS(COMM, MPI_File_open(inter, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    FAILS(COMM, MPI_Intercomm_merge(half, 0, &made));
    FAILS(COMM, MPI_Comm_remote_size(half, &value));
    FAILS(BUFFER, MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, inter));
    FAILS(BUFFER, MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, &value, 0, MPI_INT, inter));
    FAILS(ROOT, MPI_Bcast(&value, 1, MPI_INT, remote, inter));
    FAILS(ROOT, MPI_Bcast(&value, 1, MPI_INT, MPI_ROOT, half));
    FAILS(NOT_SAME, MPI_Intercomm_merge(inter, rank == 0, &made));
    /* What only a leader can see fails its whole group. */
    FAILS(RANK, MPI_Intercomm_create(half, 0, WORLD, RANKS, 0, &made));
    FAILS(RANK, MPI_Intercomm_create(WORLD, 0, WORLD, 1, 0, &made));
    FAILS(TAG, MPI_Intercomm_create(half, 0, WORLD, !odd, -7, &made));
    CHECK(made == MPI_COMM_NULL && remote_sum(inter) == (odd ? 6 : 4));
}

static void groups_need_no_parent(int _) {
    MPI_Group local, other;
    MPI_Comm made;
    MPI_Errhandler handler;
    join(), MPI_Comm_group(inter, &local), MPI_Comm_remote_group(inter, &other);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    for (int again = 0; again < 2; again++) {
        MPI_Comm_create_from_group(local, "half", MPI_INFO_NULL, MPI_ERRORS_RETURN, &made);
        CHECK(compare(made, half) == MPI_CONGRUENT && remote_sum(made) == (odd ? 4 : 6));
        MPI_Intercomm_create_from_groups(local, 1, own == 1 ? other : MPI_GROUP_NULL, 1, "both", MPI_INFO_NULL, MPI_ERRORS_RETURN, &made);
        CHECK(compare(made, inter) == MPI_CONGRUENT && remote_sum(made) == (odd ? 6 : 4));
    }
    CHECK((MPI_Comm_get_errhandler(made, &handler), handler == MPI_ERRORS_RETURN));
    CHECK(!MPI_Comm_create_from_group(MPI_GROUP_EMPTY, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &made) && made == MPI_COMM_NULL);
    FAILS(GROUP, MPI_Comm_create_from_group(other, "", MPI_INFO_NULL, MPI_ERRORS_RETURN, &made));
}

static const struct test_case cases[] = {
    CASE(messages_name_ranks_of_the_remote_group, RANKS),
    CASE(children_keep_both_groups, RANKS),
    CASE(a_roots_group_gives_no_other_argument, RANKS),
    CASE(blocks_follow_the_remote_group, RANKS),
    CASE(what_needs_one_group_is_refused, RANKS),
    CASE(groups_need_no_parent, RANKS),
};
RUN_CASES(cases)
