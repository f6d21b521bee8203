/* These are the parts of HCCL that need the calling thread, or must not enter Python. The rest is in hccl/. */
#include "emulator.h"

API int Py_IsInitialized(void);
int aclrtGetDevice(int32_t *device);
int aclrtGetLogicDevIdByUserDevId(int32_t device, int32_t *card);
long npucompat_join(void *comm, void *root, uint32_t ranks, uint32_t rank, int32_t card);
long npucompat_join_part(void *comm, void *parent, uint64_t id, uint32_t ranks, uint32_t rank, int32_t card);
long npucompat_leave(void *comm);
long npucompat_finish(uintptr_t stream, int64_t before);

enum { NAME_SIZE = 128, SETTINGS_OF_CANN_9 = 12 };

/* An HcclCommConfig begins like this. */
struct config { char header[32], name[NAME_SIZE]; };
/* Python knows a communicator by its address, which is never used again. */
struct comm { char name[NAME_SIZE]; };

/* torch_npu also calls after Python has ended. */
static int has_python(void) { return Py_IsInitialized && Py_IsInitialized(); }

static int32_t current_card(void) {
    int32_t device = 0, card = 0;
    aclrtGetDevice(&device);
    aclrtGetLogicDevIdByUserDevId(device, &card);
    return card;
}

static struct comm *new_comm(const struct config *config) {
    static int made;
    struct comm *comm = malloc(sizeof *comm);
    if (!comm) npucompat_host_is_full("the host has no room for a communicator");
    if (config && config->name[0]) memcpy(comm->name, config->name, NAME_SIZE);
    else sprintf(comm->name, "group_%d", __atomic_fetch_add(&made, 1, __ATOMIC_RELAXED));
    return comm;
}

API int HcclCommInitRootInfoConfig(uint32_t ranks, void *root, uint32_t rank, struct config *config, struct comm **comm) {
    return npucompat_join(*comm = new_comm(config), root, ranks, rank, current_card());
}

API int HcclCommInitRootInfo(uint32_t ranks, void *root, uint32_t rank, struct comm **comm) {
    return HcclCommInitRootInfoConfig(ranks, root, rank, NULL, comm);
}

API int HcclCreateSubCommConfig(struct comm **parent, uint32_t ranks, void *members, uint64_t id, uint32_t rank,
                                struct config *config, struct comm **comm) {
    return npucompat_join_part(*comm = new_comm(config), *parent, id, ranks, rank, current_card());
}

API int HcclCommDestroy(struct comm *comm) { return has_python() ? npucompat_leave(comm) : 0; }
API int HcclGetCommName(struct comm *comm, char *name) { strcpy(name, comm->name); return 0; }
API uint32_t HcclGetCommConfigCapability(void) { return SETTINGS_OF_CANN_9; }

/* An error is returned by the call that waits for the collective. */
API int HcclGetCommAsyncError(struct comm *comm, int *error) { *error = 0; return 0; }

/* hccl/transfers.py counts here the collectives that nothing has waited for yet. */
int npucompat_open_transfers;

int npucompat_finish_transfers(uintptr_t stream, int64_t before) {
    return npucompat_open_transfers && has_python() ? npucompat_finish(stream, before) : 0;
}
