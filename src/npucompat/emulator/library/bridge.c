/* This file hands calls to bridge.py, and stops those that have no answer. */
#include "emulator.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

/* bridge.py leaves this in place of a result where it has none. */
#define NO_ANSWER LONG_MIN

struct shared npucompat_emulator = {NULL, ""};

/* Stopping */

/* torch_npu ignores many return codes, and takes others for pointers. It cannot overlook an exception. */
static _Noreturn void throw_runtime_error(const char *text) {
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    void (*throw)(const char *) = library ? dlsym(library, "_ZSt21__throw_runtime_errorPKc") : NULL;
    if (throw) throw(text);
    fprintf(stderr, "%s\n", text);
    abort();
}

/* The program may swallow the exception, so `exec` is told first. The line is an `Incident` of model/job.py. */
static _Noreturn void stop(const char *kind, const char *reason, const char *advice) {
    const char *path = getenv("NPUCOMPAT_INCIDENTS_TO");
    int file = path ? open(path, O_WRONLY | O_APPEND) : -1;
    if (file >= 0) {
        dprintf(file, "{\"kind\":\"%s\",\"op\":\"\",\"detail\":\"%s\",\"places\":[]}\n", kind, reason);
        close(file);
    }
    npucompat_emulator.stopped = reason;
    char text[1024];
    snprintf(text, sizeof text, "npucompat: %s.%s", reason, advice);
    throw_runtime_error(text);
}

void npucompat_not_emulated(const char *reason) { stop("not-emulated", reason, " This needs an NPU."); }
void npucompat_host_is_full(const char *reason) { stop("host-memory", reason, ""); }

/* Calling Python. The functions are missing in a process that is not Python. */

API int Py_IsInitialized(void);
API int PyGILState_Check(void);
API int PyGILState_Ensure(void);
API void PyGILState_Release(int state);
API void *PyEval_SaveThread(void);
API void PyEval_RestoreThread(void *state);
API int PyRun_SimpleStringFlags(const char *source, void *flags);

struct call { const char *function; const void *arguments; long result; };

static void answer(struct call *call) {
    if (!npucompat_emulator.answer && Py_IsInitialized && Py_IsInitialized()) {
        int state = PyGILState_Ensure();
        PyRun_SimpleStringFlags("__import__('npucompat.emulator.bridge')", NULL);
        PyGILState_Release(state);
    }
    if (npucompat_emulator.answer) npucompat_emulator.answer(call->function, call->arguments, &call->result);
}

/* Python runs signal handlers in the main thread, between any two lines, and ctypes swallows what they raise in a
 * callback. So a second thread answers for the main thread, whose handlers then wait until the operator has returned. */
static struct { pid_t process, thread; sem_t asked, answered; struct call *call; cpu_set_t cores; } deputy;

static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore)) continue;
}

static void *serve_main_thread(void *unused) {
    /* Otherwise Python would make a new thread state for each call. */
    PyGILState_Ensure();
    PyEval_SaveThread();
    deputy.thread = syscall(SYS_gettid);
    for (;;) {
        wait_for(&deputy.asked);
        /* The threads that a large kernel starts inherit these cores. */
        sched_setaffinity(0, sizeof deputy.cores, &deputy.cores);
        answer(deputy.call);
        sem_post(&deputy.answered);
    }
}

/* Linux would wake each thread on an idle core, whose caches are cold. That takes longer than a small kernel. So both
 * sleep bound to this core. Where they cannot be bound, the set of cores stays empty, which changes no affinity. */
static void hand_over_on_this_core(void) {
    cpu_set_t this_core;
    CPU_ZERO(&this_core);
    CPU_ZERO(&deputy.cores);
    if (!sched_getaffinity(0, sizeof deputy.cores, &deputy.cores)) CPU_SET(sched_getcpu(), &this_core);
    sched_setaffinity(0, sizeof this_core, &this_core);
    sched_setaffinity(deputy.thread, sizeof this_core, &this_core);
    sem_post(&deputy.asked);
    wait_for(&deputy.answered);
    sched_setaffinity(0, sizeof deputy.cores, &deputy.cores);
}

static void answer_in_second_thread(struct call *call) {
    /* A forked process has none of its parent's threads. */
    if (deputy.process != getpid()) {
        pthread_t thread;
        deputy.thread = 0;
        sem_init(&deputy.asked, 0, 0);
        sem_init(&deputy.answered, 0, 0);
        if (pthread_create(&thread, NULL, serve_main_thread, NULL))
            npucompat_host_is_full("the host has no room for the emulator's thread");
        deputy.process = getpid();
    }
    void *state = PyGILState_Check() ? PyEval_SaveThread() : NULL;
    deputy.call = call;
    hand_over_on_this_core();
    if (state) PyEval_RestoreThread(state);
}

/* The suite has no signal handlers, and is spared the switch of threads. No thread can enter a Python that is ending. */
static int must_defer_signals(void) {
    static int wanted = -1;
    if (wanted < 0) wanted = getenv("NPUCOMPAT_EMULATOR_DEFERS_SIGNALS") != NULL;
    return wanted && syscall(SYS_gettid) == getpid() && Py_IsInitialized && Py_IsInitialized();
}

static long call_python(const char *function, const void *arguments) {
    struct call call = {function, arguments, NO_ANSWER};
    if (must_defer_signals()) answer_in_second_thread(&call);
    else answer(&call);
    if (!npucompat_emulator.answer)
        stop("not-emulated", "the emulator cannot be imported, as when Python runs with -E or -I", "");
    if (call.result == NO_ANSWER) npucompat_not_emulated("the emulator was interrupted in a call, or failed in it");
    return call.result;
}

static __thread long late_error;

int npucompat_may_skip_python(void) {
    extern int npucompat_streams_are_busy, npucompat_open_transfers;
    return npucompat_emulator.sees_only_kernels && !(late_error || npucompat_streams_are_busy || npucompat_open_transfers);
}

/* Each argument is one word: a double, or else an integer. If torch holds the GIL, as in `x[0] = 1`, torch_npu releases
 * it for the launch, and would crash if the launch failed. So the next call gets that error. */
API long npucompat_call(const char *function, const void *arguments) {
    static __thread long planned_with_gil;
    long result = late_error ? late_error : call_python(function, arguments);
    late_error = planned_with_gil && !PyGILState_Check() ? result : 0;
    planned_with_gil = !result && PyGILState_Check() && strstr(function, "GetWorkspaceSize");
    return late_error ? 0 : result;
}
