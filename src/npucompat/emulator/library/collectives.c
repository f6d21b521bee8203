/* This is HCCL for a group of one rank, in which every collective copies its input to its output. */
#include "emulator.h"

typedef void *Comm;

static int new_group(uint32_t ranks, Comm *comm) {
    if (ranks != 1) npucompat_not_emulated("HcclCommInitRootInfo is not emulated (a group of several ranks)");
    return (*comm = malloc(1)) == NULL;
}

API int HcclCommInitRootInfo(uint32_t ranks, void *root, uint32_t rank, Comm *comm) { return new_group(ranks, comm); }

API int HcclCommInitRootInfoConfig(uint32_t ranks, void *root, uint32_t rank, void *config, Comm *comm) {
    return new_group(ranks, comm);
}

API int HcclCreateSubCommConfig(Comm *parent, uint32_t ranks, void *ids, uint64_t id, uint32_t rank, void *config,
                                Comm *comm) {
    return new_group(ranks, comm);
}

API int HcclCommDestroy(Comm comm) { free(comm); return 0; }
API int HcclGetCommName(Comm comm, char *name) { sprintf(name, "group_%p", comm); return 0; }
API int HcclGetCommAsyncError(Comm comm, int *error) { *error = 0; return 0; }

static size_t element_size(int dtype) {
    /* These follow HcclDataType. */
    static const size_t sizes[] = {1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2, 16, 0, 1, 1, 1, 1};
    if ((size_t)dtype >= sizeof sizes / sizeof *sizes || !sizes[dtype])
        npucompat_not_emulated("HCCL is not emulated for this dtype");
    return sizes[dtype];
}

static char *after(char *buffer, uint64_t count, int dtype) { return buffer + count * element_size(dtype); }

/* bridge.py launches the copy under the collective's name. */
long npucompat_collective(const char *name, char *from, char *to, size_t size);
#define COPY(from, to, count, dtype) npucompat_collective(__func__, from, to, (count) * element_size(dtype))

API int HcclBroadcast(char *buffer, uint64_t count, int dtype) { return COPY(buffer, buffer, count, dtype); }
API int HcclAllReduce(char *from, char *to, uint64_t count, int dtype) { return COPY(from, to, count, dtype); }
API int HcclReduce(char *from, char *to, uint64_t count, int dtype) { return COPY(from, to, count, dtype); }
API int HcclReduceScatter(char *from, char *to, uint64_t count, int dtype) { return COPY(from, to, count, dtype); }
API int HcclAllGather(char *from, char *to, uint64_t count, int dtype) { return COPY(from, to, count, dtype); }
API int HcclScatter(char *from, char *to, uint64_t count, int dtype) { return COPY(from, to, count, dtype); }

static uint64_t agreed(uint64_t sent, uint64_t received) {
    if (sent != received) npucompat_not_emulated("HCCL is not emulated for a sender and a receiver that disagree");
    return sent;
}

API int HcclAlltoAll(char *from, uint64_t count, int dtype, char *to, uint64_t to_count, int to_dtype) {
    return COPY(from, to, agreed(count, to_count), agreed(dtype, to_dtype));
}

API int HcclAlltoAllV(char *from, uint64_t *counts, uint64_t *offsets, int dtype, char *to, uint64_t *to_counts,
                      uint64_t *to_offsets, int to_dtype) {
    return COPY(after(from, *offsets, dtype), after(to, *to_offsets, dtype), agreed(*counts, *to_counts), agreed(dtype, to_dtype));
}

API int HcclAllGatherV(char *from, uint64_t count, char *to, uint64_t *counts, uint64_t *offsets, int dtype) {
    return COPY(from, after(to, *offsets, dtype), agreed(count, *counts), dtype);
}

API int HcclReduceScatterV(char *from, uint64_t *counts, uint64_t *offsets, char *to, uint64_t count, int dtype) {
    return COPY(after(from, *offsets, dtype), to, agreed(*counts, count), dtype);
}
