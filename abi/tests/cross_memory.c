/* Large messages and puts within a host, with cross-memory attach allowed and refused. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"

enum { LONGEST = 3 << 20 };
static unsigned char out[LONGEST], in[LONGEST + 1];

static void fill(int length, int seed) {
    for (int at = 0; at < length; at++) out[at] = at % 251 + seed;
}

/* One way and then the other, with a sender that waits and so takes a share of the copy. */
static void exchange_every_length(void) {
    static int seed;
    for (int length = 20000; length <= LONGEST; length += length / 2 + 1)
        for (int sender = 0; sender < 2; sender++) {
            fill(length, ++seed);
            memset(in, 0, length + 1);
            if (rank == sender) {
                MPI_Request request;
                MPI_Isend(out, length, MPI_BYTE, !rank, 0, WORLD, &request);
                CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
                continue;
            }
            CHECK(MPI_Recv(in, length + 1, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
            CHECK(!memcmp(in, out, length) && in[length] == 0);
        }
}

static void answer_with(unsigned action, int call) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void refuse(int call) { answer_with(SECCOMP_RET_ERRNO | EPERM, call); }

static void a_refusal_from_the_start_loses_nothing(int _) {
    refuse(SYS_process_vm_readv);
    exchange_every_length();
}

static void a_later_refusal_of_reads_loses_nothing(int _) {
    exchange_every_length();
    if (rank == 1) refuse(SYS_process_vm_readv);
    exchange_every_length();
}

static void a_later_refusal_of_writes_loses_nothing(int _) {
    exchange_every_length();
    refuse(SYS_process_vm_writev);
    exchange_every_length();
}

/* The sender makes no call until the receiver, which has the whole message, signals it. */
static void a_large_message_arrives_while_its_sender_computes(int _) {
    int own = getpid(), other, caught;
    sigset_t signals;
    MPI_Request request;
    /* Where Yama restricts attaching, the program can allow it. */
    prctl(PR_SET_PTRACER, getppid(), 0, 0, 0);
    sigemptyset(&signals), sigaddset(&signals, SIGUSR1), sigprocmask(SIG_BLOCK, &signals, NULL);
    MPI_Sendrecv(&own, 1, MPI_INT, !rank, 0, &other, 1, MPI_INT, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    fill(LONGEST, 7);
    if (rank == 0) {
        MPI_Isend(out, LONGEST, MPI_BYTE, 1, 0, WORLD, &request);
        sigwait(&signals, &caught);
        CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        return;
    }
    MPI_Recv(in, LONGEST, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(!memcmp(in, out, LONGEST) && !kill(other, SIGUSR1));
}

/* `main` has switched it off on rank 1, which polls while rank 0 copies. */
static void a_rank_with_attach_switched_off_never_tries_it(int _) {
    MPI_Win window;
    for (int call = 0; rank == 1 && call < 2; call++)
        answer_with(SECCOMP_RET_KILL_PROCESS, call ? SYS_process_vm_readv : SYS_process_vm_writev);
    exchange_every_length();
    MPI_Win_create(in, LONGEST, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int round = 0; rank == 0 && round < 50; round++) {
        fill(LONGEST, round);
        MPI_Put(out, LONGEST, MPI_BYTE, 1, 0, LONGEST, MPI_BYTE, window), MPI_Win_flush(1, window);
        MPI_Get(in, LONGEST, MPI_BYTE, 1, 0, LONGEST, MPI_BYTE, window), MPI_Win_flush(1, window);
        CHECK(!memcmp(in, out, LONGEST));
    }
    MPI_Win_unlock_all(window);
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    for (int is_over = 0; !is_over;) MPI_Test(&request, &is_over, MPI_STATUS_IGNORE);
    MPI_Win_free(&window);
}

static const struct test_case cases[] = {
    CASE(a_refusal_from_the_start_loses_nothing, 2),
    CASE(a_later_refusal_of_reads_loses_nothing, 2),
    CASE(a_later_refusal_of_writes_loses_nothing, 2),
    CASE(a_large_message_arrives_while_its_sender_computes, 2),
    CASE(a_rank_with_attach_switched_off_never_tries_it, 2),
};

int main(int argc, char **argv) {
    /* The start of MPI reads the settings, and comes before a case. */
    if (argc == 2 && strstr(argv[1], "switched_off") && atoi(getenv("PMI_RANK")) == 1) setenv("SWATH_CROSS_MEMORY", "off", 1);
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
