/* These are streams and events. emulator/graphs/ answers for them while a graph is captured, or a stream is stalled. */
#include "emulator.h"

#include <time.h>

enum { EXTERNAL_EVENT = 0x20, UNTIL_EQUAL = 1, NOT_SUPPORTED = 207000 };

/* graphs/streams.py sets this. */
int npucompat_streams_are_busy;

/* torch_npu still calls CANN after Python has ended. */
API int Py_IsInitialized(void);
#define IF_PYTHON_RUNS(call) (Py_IsInitialized && Py_IsInitialized() ? call : 0)
#define IF_BUSY(call) (npucompat_streams_are_busy ? IF_PYTHON_RUNS(call) : 0)

/* interface.py lists these. */
long npucompat_wait(const char *name, uintptr_t stream, long event);
long npucompat_query_stream(uintptr_t stream, int *is_unfinished);
long npucompat_call_host_function(uintptr_t stream, void (*function)(void *), void *argument);
long npucompat_record_event(long event, uintptr_t stream, int *is_captured);
long npucompat_wait_for_event(uintptr_t stream, long event, _Bool was_recorded);
long npucompat_query_event(long event, int *has_happened);
long npucompat_capture_info(uintptr_t stream, int *status, long *graph);
long npucompat_destroy_graph(long graph);
long aclrtValueWait(int64_t *address, long value, int condition, uintptr_t stream);
long aclrtValueWrite(int64_t *address, long value, int flags, uintptr_t stream);

/* Streams */

API int aclrtCreateStream(uintptr_t *stream) {
    static uintptr_t last;
    npucompat_keep_task_queue_off();
    *stream = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED) << 12;
    return 0;
}

API int aclrtCreateStreamWithConfig(uintptr_t *stream) { return aclrtCreateStream(stream); }
API int aclrtStreamGetId(uintptr_t stream, int32_t *id) { *id = stream >> 12; return 0; }
API int aclrtStreamQuery(uintptr_t stream, int *status) { *status = 0; return IF_BUSY(npucompat_query_stream(stream, status)); }

API int aclrtLaunchHostFunc(uintptr_t stream, void (*function)(void *), void *argument) {
    if (npucompat_streams_are_busy) return npucompat_call_host_function(stream, function, argument);
    function(argument);
    return 0;
}

/* A limit on the cube cores or the vector cores changes no value, but npugraph_ex reads it back. 0 means no limit, and
 * the stream 0 stands for the card. */
static uint32_t core_limits[4096][2];
#define LIMIT(stream, of_vector_cores) core_limits[(stream >> 12) % 4096][of_vector_cores != 0]

int aclrtGetDeviceInfo(uint32_t device, int kind, int64_t *value);

API int aclrtGetStreamResLimit(uintptr_t stream, int of_vector_cores, uint32_t *cores) {
    enum { CUBE_CORES = 102, VECTOR_CORES = 201 };
    int64_t all;
    aclrtGetDeviceInfo(0, of_vector_cores ? VECTOR_CORES : CUBE_CORES, &all);
    *cores = LIMIT(stream, of_vector_cores) ?: LIMIT(0, of_vector_cores) ?: all;
    return 0;
}

API int aclrtSetStreamResLimit(uintptr_t stream, int kind, uint32_t cores) { LIMIT(stream, kind) = cores; return 0; }
API int aclrtResetStreamResLimit(uintptr_t stream) { LIMIT(stream, 0) = LIMIT(stream, 1) = 0; return 0; }
API int aclrtGetDeviceResLimit(int32_t card, int kind, uint32_t *cores) { return aclrtGetStreamResLimit(0, kind, cores); }
API int aclrtSetDeviceResLimit(int32_t card, int kind, uint32_t cores) { return aclrtSetStreamResLimit(0, kind, cores); }
API int aclrtResetDeviceResLimit(int32_t card) { return aclrtResetStreamResLimit(0); }

/* Python hears even of a wait for nothing, since `exec` counts them. */
static int wait_for_stream(const char *name, uintptr_t stream) {
    if (npucompat_may_skip_python()) return 0;
    return IF_PYTHON_RUNS(npucompat_wait(name, stream, 0)) ?: npucompat_finish_transfers(stream, INT64_MAX);
}

#define WAIT(stream) wait_for_stream(__func__, stream)

API int aclrtSynchronizeDevice(void) { return WAIT(0); }
API int aclrtSynchronizeDeviceWithTimeout(int32_t timeout) { return WAIT(0); }
API int aclrtSynchronizeStream(uintptr_t stream) { return WAIT(stream); }
API int aclrtSynchronizeStreamWithTimeout(uintptr_t stream, int32_t timeout) { return WAIT(stream); }

/* Events. An external event is a flag that streams set, clear and wait for, inside a graph and outside it. */

/* `stream` and `time` are those of the last record outside a capture. The time is the host's, in microseconds. */
struct event { int64_t id, is_external, flag, stream, time; };

API int aclrtCreateEventWithFlag(struct event **event, uint32_t flags) {
    static int64_t last;
    if (!(*event = malloc(sizeof **event))) return OUT_OF_MEMORY;
    **event = (struct event){__atomic_add_fetch(&last, 1, __ATOMIC_RELAXED), flags == EXTERNAL_EVENT};
    return 0;
}

API int aclrtCreateEvent(struct event **event) { return aclrtCreateEventWithFlag(event, 0); }
API int aclrtCreateEventExWithFlag(struct event **event, uint32_t flags) { return aclrtCreateEventWithFlag(event, flags); }

API int aclrtDestroyEvent(struct event *event) {
    /* A graph may still use the flag. */
    if (event && !event->is_external) free(event);
    return 0;
}

API int aclrtRecordEvent(struct event *event, uintptr_t stream) {
    struct timespec now;
    if (!event || clock_gettime(CLOCK_MONOTONIC, &now)) return BAD_PARAMETER;
    if (event->is_external) return aclrtValueWrite(&event->flag, 1, 0, stream);
    int is_captured = 0, error = IF_BUSY(npucompat_record_event(event->id, stream, &is_captured));
    if (!error && !is_captured) event->stream = stream, event->time = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    return error;
}

API int aclrtStreamWaitEvent(uintptr_t stream, struct event *event) {
    if (event->is_external) return aclrtValueWait(&event->flag, 1, UNTIL_EQUAL, stream);
    return IF_BUSY(npucompat_wait_for_event(stream, event->id, event->time != 0))
        ?: npucompat_finish_transfers(event->stream, event->time);
}

API int aclrtResetEvent(struct event *event, uintptr_t stream) {
    return event->is_external ? aclrtValueWrite(&event->flag, 0, 0, stream) : 0;
}

API int aclrtRecordEventWithFlag(struct event *event, uintptr_t stream, uint32_t flags) {
    if (flags) npucompat_not_emulated("aclrtRecordEventWithFlag is not emulated for an external record");
    return aclrtRecordEvent(event, stream);
}

API int aclrtStreamWaitEventWithFlag(uintptr_t stream, struct event *event, uint32_t timeout, uint32_t flags) {
    if (flags) npucompat_not_emulated("aclrtStreamWaitEventWithFlag is not emulated for an external wait");
    return aclrtStreamWaitEvent(stream, event);
}

API int aclrtSynchronizeEvent(struct event *event) {
    if (event->is_external) return NOT_SUPPORTED;
    return IF_PYTHON_RUNS(npucompat_wait(__func__, 0, event->id)) ?: npucompat_finish_transfers(event->stream, event->time);
}

API int aclrtQueryEventStatus(struct event *event, int *has_happened) {
    *has_happened = 1;
    return event->is_external ? NOT_SUPPORTED : IF_BUSY(npucompat_query_event(event->id, has_happened));
}

API int aclrtQueryEventWaitStatus(struct event *event, int *status) { *status = 0; return 0; }
API int aclrtEventGetTimestamp(struct event *event, int64_t *time) { *time = event->time; return 0; }

API int aclrtEventElapsedTime(float *milliseconds, struct event *start, struct event *end) {
    *milliseconds = (end->time - start->time) / 1e3;
    return 0;
}

/* Graphs. Python answers their other functions. */

API int aclmdlRICaptureGetInfo(uintptr_t stream, int *status, long *graph) {
    if (status) *status = 0;
    if (graph) *graph = 0;
    return IF_BUSY(npucompat_capture_info(stream, status, graph));
}

API int aclmdlRIGetId(long graph, uint32_t *id) { *id = graph; return 0; }
API int aclmdlRIDestroy(long graph) { return IF_PYTHON_RUNS(npucompat_destroy_graph(graph)); }
