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

/* All work has ended when its call returns, so a wait is only counted. torch_npu also waits after Python has ended. */
API int Py_IsInitialized(void);
long npucompat_wait(const char *name);
#define WAIT() (Py_IsInitialized && Py_IsInitialized() ? npucompat_wait(__func__) : 0)

API int aclrtSynchronizeDevice(void) { return WAIT(); }
API int aclrtSynchronizeDeviceWithTimeout(int32_t timeout) { return WAIT(); }
API int aclrtSynchronizeStream(uintptr_t stream) { return WAIT(); }
API int aclrtSynchronizeStreamWithTimeout(uintptr_t stream, int32_t timeout) { return WAIT(); }
API int aclrtSynchronizeEvent(int64_t *event) { return WAIT(); }

/* An event is the host's time when it was recorded, in microseconds. */
API int aclrtCreateEvent(int64_t **event) { return (*event = calloc(1, sizeof **event)) ? 0 : OUT_OF_MEMORY; }
API int aclrtCreateEventWithFlag(int64_t **event) { return aclrtCreateEvent(event); }
API int aclrtCreateEventExWithFlag(int64_t **event) { return aclrtCreateEvent(event); }
API int aclrtDestroyEvent(int64_t *event) { free(event); return 0; }

API int aclrtRecordEvent(int64_t *event) {
    struct timespec now;
    if (!event || clock_gettime(CLOCK_MONOTONIC, &now)) return BAD_PARAMETER;
    *event = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return 0;
}

API int aclrtRecordEventWithFlag(int64_t *event) { return aclrtRecordEvent(event); }
API int aclrtEventGetTimestamp(int64_t *event, int64_t *time) { *time = *event; return 0; }
API int aclrtEventElapsedTime(float *ms, int64_t *start, int64_t *end) { *ms = (*end - *start) / 1e3; return 0; }
API int aclrtQueryEventStatus(void *event, int *status) { *status = 1; return 0; }
API int aclrtQueryEventWaitStatus(void *event, int *status) { *status = 0; return 0; }
API int aclrtStreamQuery(void *stream, int *status) { *status = 0; return 0; }
API int aclmdlRICaptureGetInfo(void *stream, int *status) { *status = 0; return 0; }
