/* torch_npu describes each argument of a kernel in a call of its own. A call into Python costs more than a small kernel,
 * so these functions only store the description, and descriptions.py reads it when the kernel is planned. */
#include "emulator.h"

/* Each description begins with a letter for its kind. That of an array is its items' code in Python's `struct`. */
struct array { long kind, count; char items[]; };
struct scalar { long kind, dtype; char value[16]; };
struct sizes { long count, items[64]; };
struct tensor { long kind, dtype, format, address, offset; struct sizes shape, strides, stored_shape; int is_remote; };

/* So many described tensors lie on another card than the current one. Without any, no kernel mixes two cards. */
int npucompat_remote_tensors;

static void *new_description(long kind, size_t size) {
    long *description = malloc(size);
    if (!description) npucompat_host_is_full("the host has no room to describe an argument");
    *description = kind;
    return description;
}

static void *new_array(long kind, const void *items, long count, size_t item_size) {
    struct array *array = new_description(kind, sizeof *array + count * item_size);
    array->count = count;
    memcpy(array->items, items, count * item_size);
    return array;
}

static int set_sizes(struct sizes *sizes, long count, const long *items) {
    if (count > 64) npucompat_not_emulated("a tensor of more than 64 dimensions is not emulated");
    sizes->count = items && count > 0 ? count : 0;
    memcpy(sizes->items, items, sizes->count * sizeof *items);
    return 0;
}

API void *aclCreateIntArray(void *items, long count) { return new_array('q', items, count, 8); }
API void *aclCreateFloatArray(void *items, long count) { return new_array('f', items, count, 4); }
API void *aclCreateBoolArray(void *items, long count) { return new_array('?', items, count, 1); }
API void *aclCreateTensorList(void *items, long count) { return new_array('P', items, count, 8); }
API void *aclCreateScalarList(void *items, long count) { return new_array('P', items, count, 8); }
API void *aclCreateDataBuffer(long address, long size) { return new_array('q', (long[]){address, size}, 2, 8); }

API void *aclCreateScalar(void *value, unsigned dtype) {
    /* These follow aclDataType. */
    static const size_t sizes[64] = {4, 2, 1, 4, 1, 0, 2, 2, 4, 8, 8, 8, 1, [16] = 8, 16, [27] = 2, [35] = 1, 1, 1};
    struct scalar *scalar = new_description('S', sizeof *scalar);
    scalar->dtype = dtype;
    memcpy(scalar->value, value, sizes[dtype % 64]);
    return scalar;
}

API void *aclCreateTensor(long *shape, long rank, int dtype, long *strides, long offset, int format, long *stored_shape,
                          long stored_rank, long address) {
    struct tensor *tensor = new_description('T', sizeof *tensor);
    tensor->dtype = dtype, tensor->format = format, tensor->address = address, tensor->offset = offset;
    set_sizes(&tensor->shape, rank, shape);
    set_sizes(&tensor->strides, rank, strides);
    set_sizes(&tensor->stored_shape, stored_rank, stored_shape);
    if ((tensor->is_remote = npucompat_is_on_another_card((char *)address)))
        __atomic_add_fetch(&npucompat_remote_tensors, 1, __ATOMIC_RELAXED);
    return tensor;
}

/* The legacy path has its own functions for the same description. */
API void *aclCreateTensorDesc(int dtype, int rank, long *shape, int format) {
    return aclCreateTensor(shape, rank, dtype, NULL, 0, format, shape, rank, 0);
}

API int aclSetTensorFormat(struct tensor *tensor, int format) { tensor->format = format; return 0; }
API int aclSetTensorShape(struct tensor *tensor, int rank, long *shape) { return set_sizes(&tensor->stored_shape, rank, shape); }
API long aclGetTensorDescNumDims(struct tensor *tensor) { return tensor->shape.count; }
API int aclGetTensorDescType(struct tensor *tensor) { return tensor->dtype; }
API int aclGetTensorDescFormat(struct tensor *tensor) { return tensor->format; }
API int aclGetTensorDescDimV2(struct tensor *tensor, long dim, long *size) { *size = tensor->shape.items[dim]; return 0; }

/* A list owns its items. */
static int destroy(struct array *description) {
    if (description && description->kind == 'P')
        for (long index = 0; index < description->count; index++) destroy(((void **)description->items)[index]);
    if (description && description->kind == 'T' && ((struct tensor *)description)->is_remote)
        __atomic_sub_fetch(&npucompat_remote_tensors, 1, __ATOMIC_RELAXED);
    free(description);
    return 0;
}

API int aclDestroyTensor(void *description) { return destroy(description); }
API int aclDestroyTensorDesc(void *description) { return destroy(description); }
API int aclDestroyDataBuffer(void *description) { return destroy(description); }
API int aclDestroyScalar(void *description) { return destroy(description); }
API int aclDestroyIntArray(void *description) { return destroy(description); }
API int aclDestroyFloatArray(void *description) { return destroy(description); }
API int aclDestroyBoolArray(void *description) { return destroy(description); }
API int aclDestroyTensorList(void *description) { return destroy(description); }
API int aclDestroyScalarList(void *description) { return destroy(description); }
