/* The CANN entry points that need real behaviour, but no Python. Device memory is host memory. build.py generates the
 * others, and hands the kernels to machine.py. Everything is weak, so that the project's tests can plant faults. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((weak))
#define DEVICE_BYTES (16ULL << 30)

enum { NO_DEVICE_SET = 107002, BAD_DEVICE = 107001, OUT_OF_MEMORY = 207001, BAD_PARAMETER = 100000 };
enum { DEVICE_TO_HOST = 2, JIT_COMPILE_OPTION = 10, COMPILE_OPTIONS = 64, DRIVER_PACKAGE = 7 };

/* Mirrored by `Trace` in machine.py. */
struct {
    long (*answer)(const char *function, const void *arguments);
    const char *last_error;
    int32_t has_garbage;   /* a kernel was launched that computed nothing */
    int32_t guarded;       /* then refuse to hand device memory to the host */
    int32_t output_wanted; /* the host asked for it */
} npucompat_emulator = {NULL, ""};

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

static void start_python_side(void) {
    int (*enter)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    int (*run)(const char *, void *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags");
    void (*leave)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
    if (!enter || !run || !leave) return;
    int state = enter();
    run("__import__('npucompat.emulator.machine')", NULL);
    leave(state);
}

/* Each argument is one word: a double, or else an integer. */
API long npucompat_call(const char *function, const void *arguments) {
    if (!npucompat_emulator.answer) start_python_side();
    if (npucompat_emulator.answer) return npucompat_emulator.answer(function, arguments);
    npucompat_emulator.last_error = "npucompat's emulator cannot be imported. Python's -E and -I hide it.";
    return BAD_PARAMETER;
}

/* A call into Python costs more than the rest of a small kernel, so it hears of destroyed objects in batches. */
long npucompat_forget(const long *handles, long count);

static int destroy(long handle) {
    static __thread long handles[64], count;
    handles[count++] = handle;
    if (count == 64) npucompat_forget(handles, count), count = 0;
    return 0;
}

API int aclDestroyTensor(long handle) { return destroy(handle); }
API int aclDestroyScalar(long handle) { return destroy(handle); }
API int aclDestroyIntArray(long handle) { return destroy(handle); }
API int aclDestroyFloatArray(long handle) { return destroy(handle); }
API int aclDestroyBoolArray(long handle) { return destroy(handle); }
API int aclDestroyTensorList(long handle) { return destroy(handle); }
API int aclDestroyScalarList(long handle) { return destroy(handle); }
API int aclDestroyTensorDesc(long handle) { return destroy(handle); }
API int aclDestroyDataBuffer(long handle) { return destroy(handle); }
API int aclopDestroyAttr(long handle) { return destroy(handle); }

/* Failing here ends the call before torch_npu acts on garbage. */
static int refuse_output(void) {
    if (!npucompat_emulator.has_garbage) return 0;
    npucompat_emulator.output_wanted = 1;
    return npucompat_emulator.guarded ? BAD_PARAMETER : 0;
}

/* Devices, contexts, streams and events */

static int current_device = -1;
static uintptr_t last_handle = 0x1000;

static int new_handle(void **handle) {
    *handle = (void *)__atomic_add_fetch(&last_handle, 16, __ATOMIC_RELAXED);
    return 0;
}

API int aclrtGetDeviceCount(uint32_t *count) { *count = 1; return 0; }

API int aclrtSetDevice(int32_t device) {
    uint32_t count;
    aclrtGetDeviceCount(&count);
    if (device < 0 || (uint32_t)device >= count) return BAD_DEVICE;
    current_device = device;
    return 0;
}

API int aclrtGetDevice(int32_t *device) {
    if (current_device < 0) return NO_DEVICE_SET;
    *device = current_device;
    return 0;
}

API int aclrtGetCurrentContext(void **context) {
    *context = &current_device;
    return current_device < 0 ? NO_DEVICE_SET : 0;
}

API int aclrtCreateContext(void **context, int32_t device) {
    *context = &current_device;
    return aclrtSetDevice(device);
}

API int aclrtCreateStream(void **stream) { return new_handle(stream); }
API int aclrtCreateStreamWithConfig(void **stream) { return new_handle(stream); }
API int aclrtCreateEvent(void **event) { return new_handle(event); }
API int aclrtCreateEventWithFlag(void **event) { return new_handle(event); }
API int aclrtCreateEventExWithFlag(void **event) { return new_handle(event); }
API int aclrtQueryEventStatus(void *event, int *status) { *status = 1; return 0; }
API int aclrtQueryEventWaitStatus(void *event, int *status) { *status = 0; return 0; }
API int aclrtStreamQuery(void *stream, int *status) { *status = 0; return 0; }
API int aclmdlRICaptureGetInfo(void *stream, int *status) { *status = 0; return 0; }
API int aclGetDeviceCapability(uint32_t device, int kind, int64_t *value) { *value = 24; return 0; }
API int aclrtGetDeviceInfo(uint32_t device, int kind, int64_t *value) { *value = 24; return 0; }
API const char *aclGetRecentErrMsg(void) { return npucompat_emulator.last_error; }

/* Memory */

API int aclrtMalloc(void **address, size_t size) {
    return size > DEVICE_BYTES || posix_memalign(address, 512, size) ? OUT_OF_MEMORY : 0;
}

API int aclrtMallocAlign32(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocWithCfg(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocHost(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocHostWithCfg(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtFree(void *address) { free(address); return 0; }
API int aclrtFreeHost(void *address) { return aclrtFree(address); }
API int aclrtGetMemInfo(int kind, size_t *unused, size_t *total) { *unused = *total = DEVICE_BYTES; return 0; }

API int aclrtMemcpy(void *to, size_t room, const void *from, size_t count, int kind) {
    if (count > room) return BAD_PARAMETER;
    if (kind == DEVICE_TO_HOST && refuse_output()) return BAD_PARAMETER;
    memmove(to, from, count);
    return 0;
}

API int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t count, int kind) {
    return aclrtMemcpy(to, room, from, count, kind);
}

API int aclrtMemcpyAsyncWithCondition(void *to, size_t room, const void *from, size_t count, int kind) {
    return aclrtMemcpy(to, room, from, count, kind);
}

API int aclrtMemset(void *to, size_t room, int32_t value, size_t count) {
    if (count > room) return BAD_PARAMETER;
    memset(to, value, count);
    return 0;
}

API int aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t count) {
    return aclrtMemset(to, room, value, count);
}

/* The chip and the CANN version being simulated */

API const char *aclrtGetSocName(void) { return setting("NPUCOMPAT_EMULATOR_SOC", "Ascend910B3"); }

static int write_version(char *text, int of_driver) {
    snprintf(text, 128, "%s", of_driver ? "25.5.1" : setting("NPUCOMPAT_EMULATOR_CANN", ""));
    return 0;
}

API int aclsysGetCANNVersion(int package, char *version) { return write_version(version, package == DRIVER_PACKAGE); }
API int aclsysGetVersionStr(char *package, char *version) { return write_version(version, !strcasecmp(package, "driver")); }

/* Compile options */

static char options[COMPILE_OPTIONS][256];

static const char *option(int key) {
    if (key == JIT_COMPILE_OPTION && !options[key][0]) return setting("NPUCOMPAT_EMULATOR_JIT", "disable");
    return options[key % COMPILE_OPTIONS];
}

API int aclSetCompileopt(int key, const char *value) {
    snprintf(options[key % COMPILE_OPTIONS], sizeof options[0], "%s", value);
    return 0;
}

API size_t aclGetCompileoptSize(int key) { return strlen(option(key)) + 1; }
API int aclGetCompileopt(int key, char *value, size_t room) { snprintf(value, room, "%s", option(key)); return 0; }
