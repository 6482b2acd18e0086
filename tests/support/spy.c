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
