/* These functions tell which chip and which CANN are simulated, and keep CANN's options. */
#include "emulator.h"

enum { JIT_COMPILE_OPTION = 10, COMPILE_OPTIONS = 64, DRIVER_PACKAGE = 7, SYSTEM_OPTIONS = 16 };

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value ? value : fallback;
}

/* The variable has the fields of `Capacity` in model/chips.py. */
static struct capacity { long memory, cube_cores, vector_cores, l2_cache, simt_buffer; } chip = {16L << 30, 1, 1, 1 << 20};

__attribute__((constructor)) static void read_capacity(void) {
    const char *given = setting("NPUCOMPAT_EMULATOR_CAPACITY", "");
    sscanf(given, "%ld %ld %ld %ld %ld", &chip.memory, &chip.cube_cores, &chip.vector_cores, &chip.l2_cache,
           &chip.simt_buffer);
}

/* torch_npu's task queue would report a failed launch at a later call, and refuse all work after it. So a dry run keeps
 * the queue off, whatever the program has set. torch_npu reads the variable once, after one of this function's callers. */
__attribute__((constructor)) void npucompat_keep_task_queue_off(void) {
    if (getenv("NPUCOMPAT_EMULATOR_SOC") && strcmp(setting("TASK_QUEUE_ENABLE", ""), "0"))
        setenv("TASK_QUEUE_ENABLE", "0", 1);
}

API int aclInit(const char *config) { npucompat_keep_task_queue_off(); return 0; }
API const char *aclGetRecentErrMsg(void) { return npucompat_emulator.last_error; }

/* The chip and the CANN version being simulated */

API const char *aclrtGetSocName(void) { return setting("NPUCOMPAT_EMULATOR_SOC", "Ascend910B3"); }

API int aclGetDeviceCapability(uint32_t device, int kind, int64_t *value) {
    enum { AI_CORES, VECTOR_CORES, L2_CACHE };
    switch (kind) {
    case AI_CORES: *value = chip.cube_cores; return 0;
    case VECTOR_CORES: *value = chip.vector_cores; return 0;
    case L2_CACHE: *value = chip.l2_cache; return 0;
    }
    npucompat_not_emulated("aclGetDeviceCapability is not emulated for this capability");
}

API int aclrtGetDeviceInfo(uint32_t device, int kind, int64_t *value) {
    enum { AI_CORES = 101, CUBE_CORES = 102, VECTOR_CORES = 201, SIMT_BUFFER = 204, MEMORY = 301, L2_CACHE = 302 };
    switch (kind) {
    case AI_CORES:
    case CUBE_CORES: *value = chip.cube_cores; return 0;
    case VECTOR_CORES: *value = chip.vector_cores; return 0;
    case SIMT_BUFFER: *value = chip.simt_buffer; return 0;
    case MEMORY: *value = chip.memory; return 0;
    case L2_CACHE: *value = chip.l2_cache; return 0;
    }
    npucompat_not_emulated("aclrtGetDeviceInfo is not emulated for this attribute");
}

static int write_version(char *text, int of_driver) {
    snprintf(text, 128, "%s", of_driver ? "25.5.1" : setting("NPUCOMPAT_EMULATOR_CANN", ""));
    return 0;
}

API int aclsysGetCANNVersion(int package, char *version) { return write_version(version, package == DRIVER_PACKAGE); }
API int aclsysGetVersionStr(char *package, char *version) { return write_version(version, !strcasecmp(package, "driver")); }

/* A ge::AscendString is a shared_ptr that its caller destroys, so it must be a valid one. Reading it raises. */
API void _ZN2ge12AscendStringC1EPKc(void *string[2]) { string[0] = string[1] = NULL; }

/* Options. They change no result, but torch_npu reads them back. */

static int64_t system_options[SYSTEM_OPTIONS];

API int aclrtSetSysParamOpt(unsigned key, int64_t value) { system_options[key % SYSTEM_OPTIONS] = value; return 0; }
API int aclrtCtxSetSysParamOpt(unsigned key, int64_t value) { return aclrtSetSysParamOpt(key, value); }
API int aclrtGetSysParamOpt(unsigned key, int64_t *value) { *value = system_options[key % SYSTEM_OPTIONS]; return 0; }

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
