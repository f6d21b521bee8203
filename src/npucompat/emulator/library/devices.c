/* These are the eight cards of the host, and their contexts. */
#include "emulator.h"

#include <ctype.h>
#include <unistd.h>

enum { CARDS = 8, NO_VALID_DEVICE = 207004 };

/* The program numbers the visible cards from 0. Each entry is the host's own number of such a card. */
static struct { uint32_t count; int32_t cards[CARDS]; } visible;
/* A card's context is its entry here, which tells whether the process has used the card. */
static char contexts[CARDS];
int npucompat_used_cards;
static __thread int32_t current_device = -1;

/* The list ends before the first entry that is no card. If it does not ascend, no card is visible. */
static uint32_t read_visible_cards(int32_t cards[CARDS]) {
    char *next = getenv("ASCEND_RT_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7";
    uint32_t count = 0;
    while (count < CARDS && isdigit((unsigned char)*next)) {
        unsigned long card = strtoul(next, &next, 10);
        if (card >= CARDS) break;
        if (count && (int32_t)card <= cards[count - 1]) return 0;
        cards[count++] = card;
        next += *next == ',';
    }
    return count;
}

/* A program may set the variable itself, until it uses a card. */
static uint32_t visible_count(void) {
    if (!npucompat_used_cards) visible.count = read_visible_cards(visible.cards);
    if (!visible.count)
        npucompat_emulator.last_error = "ASCEND_RT_VISIBLE_DEVICES must list cards from 0 to 7, in ascending order.";
    return visible.count;
}

static int is_visible(int32_t device) { return (uint32_t)device < visible_count(); }

API int drvGetDevNum(uint32_t *count) { *count = CARDS; return 0; }
API int aclrtGetDeviceCount(uint32_t *count) { return (*count = visible_count()) ? 0 : NO_VALID_DEVICE; }

API int aclrtSetDevice(int32_t device) {
    if (!is_visible(device)) return BAD_DEVICE;
    if (!__atomic_exchange_n(&contexts[current_device = device], 1, __ATOMIC_RELAXED))
        __atomic_add_fetch(&npucompat_used_cards, 1, __ATOMIC_RELAXED);
    return 0;
}

API int aclrtGetDevice(int32_t *device) {
    if (current_device < 0) return NO_DEVICE_SET;
    *device = current_device;
    return 0;
}

API int aclrtGetCurrentContext(char **context) {
    if (current_device < 0) return NO_DEVICE_SET;
    *context = &contexts[current_device];
    return 0;
}

API int aclrtSetCurrentContext(char *context) { return context ? aclrtSetDevice(context - contexts) : NO_DEVICE_SET; }
API int aclrtCreateContext(char **context, int32_t device) { return aclrtSetDevice(device) ?: aclrtGetCurrentContext(context); }

API int aclrtGetPrimaryCtxState(int32_t device, uint32_t *flags, int32_t *is_active) {
    if (!is_visible(device)) return BAD_DEVICE;
    *is_active = contexts[device];
    return 0;
}

API int aclrtGetLogicDevIdByUserDevId(int32_t device, int32_t *card) {
    if (!is_visible(device)) return BAD_DEVICE;
    *card = visible.cards[device];
    return 0;
}

API int aclrtDeviceCanAccessPeer(int32_t *can, int32_t device, int32_t peer) {
    *can = device != peer;
    return is_visible(device) && is_visible(peer) ? 0 : BAD_DEVICE;
}

static char peer_access[CARDS][CARDS];

API int aclrtDeviceEnablePeerAccess(int32_t peer) {
    if (!is_visible(peer) || current_device < 0) return BAD_DEVICE;
    peer_access[current_device][peer] = 1;
    return 0;
}

int npucompat_are_peers(int32_t first, int32_t second) { return peer_access[first][second] && peer_access[second][first]; }

API int aclrtDeviceGetBareTgid(int32_t *process) { *process = getpid(); return 0; }
