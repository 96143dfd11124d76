/* Each rank prints: rank, size, the all-reduced sum, its node, its user and its processors.
   "wait DIR" marks DIR/RANK and waits for DIR/go first. "crash DIR" marks it too, and rank 1 dies
   of SEGV once all have. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void wait_for(const char *path) {
    while (access(path, F_OK))
        usleep(20000);
}

int main(int argc, char **argv) {
    int rank, size, mine, sum;
    char path[4096], cpus[4096] = "";
    cpu_set_t set;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 2) {
        snprintf(path, sizeof path, "%s/%d", argv[2], rank);
        FILE *mark = fopen(path, "w");
        fprintf(mark, "%d\n", getpid());
        fclose(mark);
    }
    if (argc > 2 && !strcmp(argv[1], "crash")) {
        if (rank != 1)
            sleep(600);
        /* A rank that is still in an MPI call would fail too, and might be first. */
        for (int other = 0; other < size; other++) {
            snprintf(path, sizeof path, "%s/%d", argv[2], other);
            wait_for(path);
        }
        raise(SIGSEGV);
    }
    if (argc > 2 && !strcmp(argv[1], "wait")) {
        snprintf(path, sizeof path, "%s/go", argv[2]);
        wait_for(path);
    }
    mine = rank + 1;
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    sched_getaffinity(0, sizeof set, &set);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &set))
            sprintf(cpus + strlen(cpus), "%s%d", *cpus ? "," : "", cpu);
    printf("%d %d %d %s %u %s\n", rank, size, sum, getenv("HPCNODE_NODE"), getuid(), cpus);
    MPI_Finalize();
    return 0;
}
