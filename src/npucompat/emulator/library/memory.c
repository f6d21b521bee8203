/* This is the memory of the cards, and pinned memory. Both are the host's memory. */
#include "emulator.h"

enum { ALIGNMENT = 512, MOST_CARDS = 64, MEMORY_ATTRIBUTE = 301 };

/* This stands before each block on a card, in as many bytes as keep the block aligned. */
struct header { size_t size; int32_t card; };
static size_t allocated[MOST_CARDS];

int aclrtGetDevice(int32_t *device);
int aclrtGetDeviceInfo(uint32_t device, int kind, int64_t *value);

static int32_t current_card(void) {
    int32_t card;
    return aclrtGetDevice(&card) ? 0 : card % MOST_CARDS;
}

static size_t capacity_of(int32_t card) {
    int64_t bytes;
    aclrtGetDeviceInfo(card, MEMORY_ATTRIBUTE, &bytes);
    return bytes;
}

static char *host_block(size_t size) {
    void *block;
    return size > SIZE_MAX / 2 || posix_memalign(&block, ALIGNMENT, ALIGNMENT + size) ? NULL : block;
}

API int aclrtMalloc(void **address, size_t size) {
    int32_t card = current_card();
    if (size > capacity_of(card) - allocated[card]) return OUT_OF_MEMORY;
    char *block = host_block(size);
    if (!block) npucompat_host_is_full("the host has no room for a tensor that would fit on the card");
    *(struct header *)block = (struct header){size, card};
    __atomic_add_fetch(&allocated[card], size, __ATOMIC_RELAXED);
    *address = block + ALIGNMENT;
    return 0;
}

API int aclrtFree(char *address) {
    if (!address) return BAD_PARAMETER;
    struct header *header = (struct header *)(address - ALIGNMENT);
    __atomic_sub_fetch(&allocated[header->card], header->size, __ATOMIC_RELAXED);
    free(header);
    return 0;
}

API int aclrtMallocAlign32(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocWithCfg(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocHost(void **address, size_t size) { return (*address = host_block(size)) ? 0 : OUT_OF_MEMORY; }
API int aclrtMallocHostWithCfg(void **address, size_t size) { return aclrtMallocHost(address, size); }
API int aclrtFreeHost(void *address) { free(address); return 0; }
API int aclrtHostRegister(void *host, uint64_t size, int kind, void **device) { *device = host; return 0; }

API int aclrtGetMemInfo(int kind, size_t *unused, size_t *total) {
    int32_t card = current_card();
    *total = capacity_of(card);
    *unused = *total - allocated[card];
    return 0;
}
