/* This is the memory of the cards, and pinned memory. Both are the host's memory. */
#include "emulator.h"

#include <pthread.h>
#include <sys/mman.h>

enum { ALIGNMENT = 512, MOST_CARDS = 64, MEMORY_ATTRIBUTE = 301, HOST = -1, SMALL_COPY = 1 << 20 };

/* This stands before each block, in as many bytes as keep the block aligned. */
struct header { size_t size; int32_t card; };
static size_t allocated[MOST_CARDS];

int aclrtGetDevice(int32_t *device);
int aclrtGetDeviceInfo(uint32_t device, int kind, int64_t *value);
long npucompat_copy(void *target, size_t room, const void *source, size_t size, int kind);

static int32_t current_card(void) {
    int32_t card;
    return aclrtGetDevice(&card) ? 0 : card % MOST_CARDS;
}

static size_t capacity_of(int32_t card) {
    int64_t bytes;
    aclrtGetDeviceInfo(card, MEMORY_ATTRIBUTE, &bytes);
    return bytes;
}

/* Each block of card memory or pinned memory gets a number, by which a graph tells that the block has been freed. */
static struct block { char *start; size_t size; long number; int32_t card; struct block *next; } *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static int remember_block(void *start, size_t size, int32_t card) {
    static long last;
    struct block *block = malloc(sizeof *block);
    if (!block) return OUT_OF_MEMORY;
    pthread_mutex_lock(&blocks_lock);
    *block = (struct block){start, size, ++last, card, blocks};
    blocks = block;
    pthread_mutex_unlock(&blocks_lock);
    return 0;
}

static int forget_block(void *start) {
    pthread_mutex_lock(&blocks_lock);
    struct block **link = &blocks;
    while (*link && (*link)->start != start) link = &(*link)->next;
    struct block *found = *link;
    if (found) *link = found->next;
    pthread_mutex_unlock(&blocks_lock);
    free(found);
    return 0;
}

static struct block block_at(char *address) {
    pthread_mutex_lock(&blocks_lock);
    struct block *block = blocks;
    while (block && !(block->start <= address && address < block->start + block->size)) block = block->next;
    struct block found = block ? *block : (struct block){.card = HOST};
    pthread_mutex_unlock(&blocks_lock);
    return found;
}

long npucompat_block_at(char *address) { return block_at(address).number; }
int npucompat_card_at(char *address) { return block_at(address).card; }

int npucompat_is_on_another_card(char *address) {
    extern int npucompat_used_cards;
    int card = npucompat_used_cards > 1 ? npucompat_card_at(address) : HOST;
    return card != HOST && card != current_card();
}

/* The host reserves nothing for a block, and only the pages that are written take memory. So a card may be larger. */
static char *host_block(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *block = size > SIZE_MAX / 2 ? MAP_FAILED : mmap(NULL, ALIGNMENT + size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (block == MAP_FAILED) return NULL;
    /* Huge pages make it quicker to load a model and to read its weights. Only a computed program fills its blocks. */
    if (getenv("NPUCOMPAT_EMULATOR_PRECISION")) madvise(block, ALIGNMENT + size, MADV_HUGEPAGE);
    *(struct header *)block = (struct header){size, current_card()};
    return (char *)block + ALIGNMENT;
}

static struct header *header_of(char *address) { return (struct header *)(address - ALIGNMENT); }

static int release(char *address) {
    if (address) munmap(header_of(address), ALIGNMENT + header_of(address)->size);
    return 0;
}

API int aclrtMalloc(void **address, size_t size) {
    int32_t card = current_card();
    if (size > capacity_of(card) - allocated[card]) return OUT_OF_MEMORY;
    char *block = host_block(size);
    if (!block) npucompat_host_is_full("the host has no room for a tensor that would fit on the card");
    __atomic_add_fetch(&allocated[card], size, __ATOMIC_RELAXED);
    return remember_block(*address = block, size, card);
}

API int aclrtFree(char *address) {
    if (!address) return BAD_PARAMETER;
    forget_block(address);
    __atomic_sub_fetch(&allocated[header_of(address)->card], header_of(address)->size, __ATOMIC_RELAXED);
    return release(address);
}

API int aclrtMallocAlign32(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocWithCfg(void **address, size_t size) { return aclrtMalloc(address, size); }
API int aclrtMallocHost(void **address, size_t size) { return (*address = host_block(size)) ? remember_block(*address, size, HOST) : OUT_OF_MEMORY; }
API int aclrtMallocHostWithCfg(void **address, size_t size) { return aclrtMallocHost(address, size); }
API int aclrtFreeHost(void *address) { forget_block(address); return release(address); }
API int aclrtHostRegister(void *host, uint64_t size, int kind, void **device) { return remember_block(*device = host, size, HOST); }
API int aclrtHostRegisterV2(void *host, uint64_t size) { return remember_block(host, size, HOST); }
API int aclrtHostUnregister(void *host) { return forget_block(host); }

API int aclrtMemcpy(void *target, size_t room, const void *source, size_t size, int kind) {
    if (size > room || size > SMALL_COPY || !npucompat_may_skip_python()) return npucompat_copy(target, room, source, size, kind);
    memmove(target, source, size);
    return 0;
}

API int aclrtGetMemInfo(int kind, size_t *unused, size_t *total) {
    int32_t card = current_card();
    *total = capacity_of(card);
    *unused = *total - allocated[card];
    return 0;
}
