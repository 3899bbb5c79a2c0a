/* Usage: two_jobs spawn STEPS STEPS | accept FILE STEPS | connect FILE STEPS
 * Two jobs meet, by a spawn of two ranks or at a port whose name is in FILE, and each then takes its
 * steps. Those are words with commas between them. Only the last rank prints a word, or fails. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static int rank, ranks;

static MPI_Comm meet(char **argv) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) return other;
    if (!strcmp(argv[1], "spawn")) {
        char *arguments[] = {"child", "-", argv[3], NULL};
        MPI_Comm_spawn(argv[0], arguments, 2, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
        argv[3] = argv[2];
        return other;
    }
    int accepts = !strcmp(argv[1], "accept");
    if (rank == 0) {
        FILE *file = fopen(argv[2], accepts ? "w" : "r");
        if (accepts) MPI_Open_port(MPI_INFO_NULL, port), fprintf(file, "%s\n", port);
        else if (!fgets(port, sizeof port, file)) exit(2);
        fclose(file);
    }
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, WORLD, &other);
    return other;
}

static void take(const char *step, MPI_Comm *other) {
    int word = 0, is_last = rank == ranks - 1, others, class;
    if (!strcmp(step, "meet")) MPI_Barrier(*other);
    else if (!strcmp(step, "disconnect")) MPI_Comm_disconnect(other);
    else if (!strcmp(step, "finalize")) MPI_Finalize();
    else if (!strcmp(step, "pause")) usleep(300000);
    else if (!strcmp(step, "compute")) sleep(60);
    else if (!strcmp(step, "idle")) MPI_Recv(&word, 1, MPI_INT, (rank + 1) % ranks, 0, WORLD, MPI_STATUS_IGNORE);
    else if (!strcmp(step, "survive")) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(*other, MPI_ERRORS_RETURN);
    else if (!strcmp(step, "receive")) {
        MPI_Comm_remote_size(*other, &others);
        MPI_Error_class(MPI_Recv(&word, 1, MPI_INT, others - 1, 0, *other, MPI_STATUS_IGNORE), &class);
        puts(class == MPI_ERR_PROC_ABORTED ? "lost" : "not lost");
    } else if (!is_last) return;
    else if (!strcmp(step, "abort")) MPI_Abort(*other, 7);
    else if (!strcmp(step, "crash")) raise(SIGKILL);
    else if (!strcmp(step, "fail")) exit(5);
    else if (!strcmp(step, "cut")) exit(system("ip link set eth0 down") ? 2 : (sleep(60), 2));
    else puts(step), fflush(stdout);
}

static void finalize(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    if (!strcmp(argv[1], "child") && !strcmp(argv[3], "never-start")) return 3;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    if (!strcmp(argv[2], "finalize-at-exit")) atexit(finalize);
    MPI_Comm other = meet(argv);
    for (char *step = strtok(argv[3], ","); step; step = strtok(NULL, ",")) take(step, &other);
}
