/* The declarations that the emulator's C files share. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every entry point is weak, so that the project's tests can plant faults. */
#define API __attribute__((weak))

enum { NO_DEVICE_SET = 107002, BAD_DEVICE = 107001, OUT_OF_MEMORY = 207001, BAD_PARAMETER = 100000 };

/* `Shared` in bridge.py has the same fields. */
extern struct shared {
    void (*answer)(const char *function, const void *arguments, long *result);
    const char *last_error;
    const char *stopped; /* why a C function stopped its caller */
    int sees_only_kernels; /* whether the watchers and the executor can do without small copies and waits */
} npucompat_emulator;

/* These end the calling torch function with a RuntimeError. `reason` must be a literal that JSON need not escape. */
_Noreturn void npucompat_not_emulated(const char *reason);
_Noreturn void npucompat_host_is_full(const char *reason);

/* Tells whether a small copy or a wait may skip Python, which would take longer than the work. */
int npucompat_may_skip_python(void);

/* Tells whether an address lies on a card other than this thread's current one. */
int npucompat_is_on_another_card(char *address);

void npucompat_keep_task_queue_off(void);

/* Waits for the collectives that a stream was given up to a time, in microseconds. The stream 0 stands for all. */
int npucompat_finish_transfers(uintptr_t stream, int64_t before);
