/* The frame of a file of cases, each of which `run-cases` runs as a job of its own.
 *
 * `PROGRAM list` prints a line per case: its name, its number of ranks, and `passes` or `aborts`.
 * A case that passes prints PASS and exits 0. One that aborts prints ARMED, then must end the job
 * with a failing status, no crash, and without reaching SURVIVED.
 *
 * In a file that defines OWN_START, each case starts and ends MPI by itself. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : fail(__LINE__, #holds))
#define CASE(body, ranks) {#body, body, 0, ranks, 0, 0}
#define THREADED_CASE(body, ranks) {#body, body, 0, ranks, 0, 1}
#define RUN_CASES(cases) \
    int main(int argc, char **argv) { return run_cases(argc, argv, cases, sizeof cases / sizeof *cases); }

struct test_case {
    const char *name;
    void (*body)(int variant);
    int variant, ranks, aborts, threads;
};

static int rank, ranks;

static inline void say(const char *word) { puts(word), fflush(stdout); }

static inline void fail(int line, const char *what) {
    printf("FAIL on rank %d, line %d: %s\n", rank, line, what), fflush(stdout);
    exit(1);
}

static inline int class_of(int code) {
    int class = -1;
    MPI_Error_class(code, &class);
    return class;
}

static inline void start_world(int level) {
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
}

static inline int run_cases(int argc, char **argv, const struct test_case *cases, int count) {
    int listing = argc == 2 && !strcmp(argv[1], "list");
    for (const struct test_case *c = cases; argc == 2 && c < cases + count; c++) {
        if (listing) printf("%s %d %s\n", c->name, c->ranks, c->aborts ? "aborts" : "passes");
        if (strcmp(argv[1], c->name)) continue;
#ifdef OWN_START
        c->body(c->variant);
        say(c->aborts ? "SURVIVED" : "PASS");
        return 0;
#endif
        start_world(c->threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
        c->body(c->variant);
        MPI_Barrier(WORLD);
        if (rank == 0) say(c->aborts ? "SURVIVED" : "PASS");
        return MPI_Finalize();
    }
    return listing ? 0 : 2;
}
