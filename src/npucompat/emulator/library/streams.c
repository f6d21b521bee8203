/* These are streams and events. */
#include "emulator.h"

#include <time.h>

API int aclrtCreateStream(uintptr_t *stream) {
    static uintptr_t last;
    npucompat_keep_task_queue_off();
    *stream = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED) << 12;
    return 0;
}

API int aclrtCreateStreamWithConfig(uintptr_t *stream) { return aclrtCreateStream(stream); }
API int aclrtStreamGetId(uintptr_t stream, int32_t *id) { *id = stream >> 12; return 0; }
API int aclrtLaunchHostFunc(void *stream, void (*function)(void *), void *argument) { function(argument); return 0; }

/* An event has the host's time when it was recorded, in microseconds, and then its stream. */
enum { TIME, STREAM, EVENT_WORDS };

API int aclrtStreamWaitEvent(uintptr_t stream, int64_t *event) { return npucompat_finish_transfers(event[STREAM], event[TIME]); }
API int aclrtStreamWaitEventWithFlag(uintptr_t stream, int64_t *event) { return aclrtStreamWaitEvent(stream, event); }

/* Only a collective goes on after its call has returned. torch_npu also waits after Python has ended. */
API int Py_IsInitialized(void);
long npucompat_wait(const char *name);
#define WAIT(stream, before) \
    (npucompat_finish_transfers(stream, before) ?: Py_IsInitialized && Py_IsInitialized() ? npucompat_wait(__func__) : 0)

API int aclrtSynchronizeDevice(void) { return WAIT(0, INT64_MAX); }
API int aclrtSynchronizeDeviceWithTimeout(int32_t timeout) { return WAIT(0, INT64_MAX); }
API int aclrtSynchronizeStream(uintptr_t stream) { return WAIT(stream, INT64_MAX); }
API int aclrtSynchronizeStreamWithTimeout(uintptr_t stream, int32_t timeout) { return WAIT(stream, INT64_MAX); }
API int aclrtSynchronizeEvent(int64_t *event) { return WAIT(event[STREAM], event[TIME]); }

API int aclrtCreateEvent(int64_t **event) { return (*event = calloc(EVENT_WORDS, sizeof **event)) ? 0 : OUT_OF_MEMORY; }
API int aclrtCreateEventWithFlag(int64_t **event) { return aclrtCreateEvent(event); }
API int aclrtCreateEventExWithFlag(int64_t **event) { return aclrtCreateEvent(event); }
API int aclrtDestroyEvent(int64_t *event) { free(event); return 0; }

API int aclrtRecordEvent(int64_t *event, uintptr_t stream) {
    struct timespec now;
    if (!event || clock_gettime(CLOCK_MONOTONIC, &now)) return BAD_PARAMETER;
    event[STREAM] = stream;
    event[TIME] = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return 0;
}

API int aclrtRecordEventWithFlag(int64_t *event, uintptr_t stream) { return aclrtRecordEvent(event, stream); }
API int aclrtEventGetTimestamp(int64_t *event, int64_t *time) { *time = *event; return 0; }
API int aclrtEventElapsedTime(float *ms, int64_t *start, int64_t *end) { *ms = (*end - *start) / 1e3; return 0; }
API int aclrtQueryEventStatus(void *event, int *status) { *status = 1; return 0; }
API int aclrtQueryEventWaitStatus(void *event, int *status) { *status = 0; return 0; }
API int aclrtStreamQuery(void *stream, int *status) { *status = 0; return 0; }
API int aclmdlRICaptureGetInfo(void *stream, int *status) { *status = 0; return 0; }
