// Preloaded into irc, it counts, stalls or fails compilations for the CPU. It knows one by the name
// that its threads take.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void before_compiling(void) {
    if (system("echo compiled >>compiles; eval \"$BEFORE_COMPILING\"") != 0) _exit(3);
}

int pthread_setname_np(pthread_t thread, const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int (*next)(pthread_t, const char *) = dlsym(RTLD_NEXT, "pthread_setname_np");
    if (strcmp(name, "irc-codegen") == 0) pthread_once(&once, before_compiling);
    return next(thread, name);
}
