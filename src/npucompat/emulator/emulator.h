/* What the emulator's C files share. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every entry point is weak, so that the project's tests can plant faults. */
#define API __attribute__((weak))

/* `Trace` in machine.py mirrors it. */
extern struct trace {
    void (*answer)(const char *function, const void *arguments, long *result);
    const char *last_error;
    const char *stopped;   /* why a C function stopped its caller */
    int32_t has_garbage;   /* a kernel was launched that computed nothing */
    int32_t guarded;       /* then refuse to hand device memory to the host */
    int32_t output_wanted; /* the host asked for it */
} npucompat_emulator;

/* These end the calling torch function with a RuntimeError. `reason` must be a literal that JSON need not escape. */
_Noreturn void npucompat_not_emulated(const char *reason);
_Noreturn void npucompat_host_is_full(const char *reason);
