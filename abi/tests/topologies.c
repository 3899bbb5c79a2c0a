/* Graphs, and the neighbourhood collectives. */
#include "cases.h"

#define SAME(array, ...) CHECK(!memcmp(array, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})))
#define FAILS(class, call) CHECK(class_of(call) == MPI_ERR_##class)

static MPI_Comm comm;
static MPI_Request request;
static int in[8], out[8];

static void fill(void) {
    for (int i = 0; i < 8; i++) out[i] = 10 * rank + i, in[i] = -1;
}

static void short_periodic_axes_tell_their_two_sides_apart(int _) {
    int own = 10 * rank, other = 10 * !rank;
    MPI_Cart_create(WORLD, 3, (int[]){2, 1, 1}, (int[]){1, 1, 0}, 0, &comm);
    MPI_Neighbor_alltoall_init(out, 1, MPI_INT, in, 1, MPI_INT, comm, MPI_INFO_NULL, &request);
    for (int form = 0; form < 3; form++) {
        fill();
        if (form == 0) MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, comm);
        else MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        SAME(in, other + 1, other, own + 3, own + 2, -1, -1);
    }
    fill(), MPI_Neighbor_alltoall(out, 1, MPI_INT, out, 1, MPI_INT, comm);
    SAME(out, other + 1, other, own + 3, own + 2, own + 4, own + 5);
}

static void a_whole_graph_is_known_everywhere(int _) {
    int ends[] = {3, 5, 6}, edges[] = {1, 2, 1, 0, 0, 0}, kind, counts[2];
    MPI_Graph_create(WORLD, 3, ends, edges, 1, &comm), MPI_Graph_map(WORLD, 3, ends, edges, &kind);
    CHECK(kind == (rank < 3 ? rank : MPI_UNDEFINED) && (comm == MPI_COMM_NULL) == (rank == 3));
    if (rank == 3) return;
    MPI_Comm_dup(comm, &comm), MPI_Topo_test(comm, &kind), MPI_Graphdims_get(comm, counts, counts + 1);
    CHECK(kind == MPI_GRAPH && counts[0] == 3 && counts[1] == 6);
    fill(), MPI_Graph_neighbors(comm, 0, 2, in), MPI_Graph_get(comm, 2, 3, in + 3, in + 5);
    SAME(in, 1, 2, -1, 3, 5, 1, 2, 1);
    fill(), MPI_Ineighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, comm, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 0) SAME(in, 10, 20, 11, -1);
    if (rank == 1) SAME(in, 0, 2, -1);
}

/* Rank 2 gives a ring, and each rank gives a second edge to the next. */
static void edges_reach_their_ends_from_any_rank(int _) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, counts[3], weights[4];
    int sources[] = {rank, 0, 1, 2, 3, 4}, degrees[] = {1, 1, 1, 1, 1, 1}, targets[] = {next, 1, 2, 3, 4, 0};
    MPI_Dist_graph_create(WORLD, rank == 2 ? 6 : 1, sources, degrees, targets, (int[]){7, 8, 8, 8, 8, 8}, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, counts, counts + 1, counts + 2);
    SAME(counts, 2, 2, 1);
    MPI_Dist_graph_neighbors(comm, 2, in, weights, 2, in + 2, weights + 2);
    SAME(in, previous, previous, next, next);
    MPI_Datatype types[] = {MPI_INT, MPI_INT};
    MPI_Count ones[] = {1, 1};
    MPI_Neighbor_alltoallw_c(weights, ones, (MPI_Aint[]){8, 12}, types, in, ones, (MPI_Aint[]){4, 0}, types, comm);
    SAME(in, weights[1], weights[0]);
    CHECK(weights[0] + weights[1] == 15);
}

static void a_rank_with_no_neighbours_needs_no_buffer(int _) {
    int sources[] = {2, 1}, zero = 0, counts[3];
    MPI_Dist_graph_create_adjacent(WORLD, rank ? 0 : 2, sources, MPI_UNWEIGHTED, rank > 0, &zero, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, counts, counts + 1, counts + 2);
    SAME(counts, rank ? 0 : 2, rank > 0, 0);
    fill(), MPI_Neighbor_allgatherv(rank ? out : NULL, rank, MPI_INT, rank ? NULL : in, sources, (int[]){2, 0}, MPI_INT, comm);
    if (rank == 0) SAME(in, 10, -1, 20, 21);
}

static void a_null_neighbour_keeps_its_place(int _) {
    int sides[] = {rank ? 0 : MPI_PROC_NULL, rank ? MPI_PROC_NULL : 1}, listed[4];
    MPI_Dist_graph_create_adjacent(WORLD, 2, sides, MPI_UNWEIGHTED, 2, sides, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors(comm, 2, listed, MPI_UNWEIGHTED, 2, listed + 2, MPI_UNWEIGHTED);
    SAME(listed, sides[0], sides[1], sides[0], sides[1]);
    fill(), MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, comm);
    SAME(in, rank ? 1 : -1, rank ? -1 : 10);
}

static void bad_graphs_fail_on_every_rank(int _) {
    int peer = rank == 1 ? ranks : 0, one = 1;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(TOPOLOGY, MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, WORLD));
    FAILS(TOPOLOGY, MPI_Graphdims_get(WORLD, in, in));
    FAILS(ARG, MPI_Graph_create(WORLD, 2, (int[]){1, 2}, (int[]){1, 2}, 0, &comm));
    FAILS(ARG, MPI_Graph_create(WORLD, 2, (int[]){2, 1}, (int[]){1, 0}, 0, &comm));
    FAILS(ARG, MPI_Graph_create(WORLD, 4, (int[]){0, 0, 0, 0}, NULL, 0, &comm));
    int expected = rank == 1 ? MPI_ERR_RANK : MPI_ERR_TOPOLOGY;
    CHECK(class_of(MPI_Dist_graph_create(WORLD, 1, &rank, &one, &peer, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm)) == expected);
    CHECK(class_of(MPI_Dist_graph_create_adjacent(WORLD, 1, &peer, &one, 0, NULL, MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0, &comm)) == expected);
    /* Rank 0 expects a block that nobody sends. */
    CHECK(!MPI_Dist_graph_create_adjacent(WORLD, rank == 0, &one, MPI_UNWEIGHTED, 0, NULL, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm));
    FAILS(TOPOLOGY, MPI_Neighbor_allgather(out, 1, MPI_INT, in, 1, MPI_INT, comm));
    CHECK(!MPI_Graph_create(WORLD, 3, (int[]){1, 1, 1}, &one, 0, &comm));
    FAILS(TOPOLOGY, MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, comm));
}

static const struct test_case cases[] = {
    CASE(short_periodic_axes_tell_their_two_sides_apart, 2),
    CASE(a_whole_graph_is_known_everywhere, 4),
    CASE(edges_reach_their_ends_from_any_rank, 5),
    CASE(a_rank_with_no_neighbours_needs_no_buffer, 3),
    CASE(a_null_neighbour_keeps_its_place, 2),
    CASE(bad_graphs_fail_on_every_rank, 3),
};
RUN_CASES(cases)
