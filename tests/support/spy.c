// Preloaded into each rank of a job, it tells on standard error how irc uses MPI and files.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    ssize_t (*next)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    fprintf(stderr, "spy: write %ld %zu\n", (long)offset, count);
    return next(file, bytes, count, offset);
}

int MPI_Init_thread(int *count, char ***arguments, int required, int *provided) {
    void *driver = dlopen("libcuda.so", RTLD_NOW | RTLD_NOLOAD);
    int (*current)(int *) = driver ? dlsym(driver, "cuCtxGetDevice") : NULL;
    int gpu = -1;
    if (current) current(&gpu);
    fprintf(stderr, "spy: starts on GPU %d\n", gpu);
    return PMPI_Init_thread(count, arguments, required, provided);
}

int MPI_Ialltoallv(const void *outbox, const int sent[], const int from[], MPI_Datatype sent_type,
                   void *inbox, const int received[], const int to[], MPI_Datatype received_type,
                   MPI_Comm group, MPI_Request *request) {
    fprintf(stderr, "spy: all-to-all\n");
    return PMPI_Ialltoallv(outbox, sent, from, sent_type, inbox, received, to, received_type, group,
                           request);
}
