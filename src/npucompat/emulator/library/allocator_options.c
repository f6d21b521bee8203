/* The newest torch_npu registers an allocator option that a CUDA build of torch has registered already, and torch aborts
 * at that. No GPU is used beside the emulator, which is loaded between the two, so it renames CUDA's options. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#define ALL_OPTIONS "N3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11Ev"
#define CUDAS_OPTIONS "_ZZN3c104cuda20CUDACachingAllocator19CUDAAllocatorConfig7getKeysB5cxx11EvE4keys"

/* How a std::unordered_set<std::string> of libstdc++, and each of its nodes, begins. */
struct node { struct node *next; char *text; };
struct set { void *buckets; size_t bucket_count; struct node *first; };

__attribute__((constructor)) static void rename_cudas_options(void) {
    void *cuda = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    struct set *own = cuda ? dlsym(cuda, CUDAS_OPTIONS) : NULL;
    if (!own) return;
    /* Before torch 2.13 the function is inline, and its static variable is exported. */
    struct set *(*getter)(void) = dlsym(cuda, "_Z" ALL_OPTIONS);
    struct set *all = getter ? getter() : dlsym(cuda, "_ZZ" ALL_OPTIONS "E4keys");
    for (struct node *option = all ? all->first : NULL; option; option = option->next)
        for (struct node *cudas = own->first; cudas; cudas = cudas->next)
            if (!strcmp(option->text, cudas->text)) option->text[0] = '#';
}
