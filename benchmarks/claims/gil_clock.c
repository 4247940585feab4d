// A clock for the CPU time that threads spend with the GIL held. Load it with LD_PRELOAD.
//
// CPython signals one condition variable when a thread takes the GIL, and another when it drops
// it. Sampling would also count the time for which a holder has no core.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

static pthread_cond_t *on_take, *on_drop;
static __thread pthread_cond_t *latest;
static __thread long taken_at;
long held_ns, drops;

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

// Call the first without the GIL, and then the second with it.
void learn_drop(void) { on_drop = latest; }
void learn_take(void) { on_take = latest; }

int pthread_cond_signal(pthread_cond_t *condition) {
    static int (*real)(pthread_cond_t *);
    if (!real) real = dlvsym(RTLD_NEXT, "pthread_cond_signal", "GLIBC_2.3.2");  // On x86-64.
    if (!real) real = dlsym(RTLD_NEXT, "pthread_cond_signal");
    latest = condition;
    if (condition == on_drop && taken_at) {
        __atomic_add_fetch(&held_ns, cpu_ns() - taken_at, __ATOMIC_RELAXED);
        __atomic_add_fetch(&drops, 1, __ATOMIC_RELAXED);
    }
    int result = real(condition);
    if (condition == on_take) taken_at = cpu_ns();
    return result;
}
