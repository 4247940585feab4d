/* As much of the CUDA driver as Triton calls. It runs nothing, and records the last launch. */
#include <stdint.h>
#include <string.h>

/* Triton adds a parameter of its own, so each of our kernels has at least this many. */
#define PARAMETERS 4

struct {
    uint64_t count, grid[3], threads, stream, function, parameters[PARAMETERS];
} launches;

typedef struct {
    unsigned grid[3], block[3], shared;
    void *stream;
} Config;

int cuLaunchKernelEx(const Config *config, void *function, void **parameters, void **extra) {
    launches.count++;
    for (int axis = 0; axis < 3; axis++) launches.grid[axis] = config->grid[axis];
    launches.threads = config->block[0];
    launches.stream = (uint64_t)config->stream;
    launches.function = (uint64_t)function;
    for (int i = 0; i < PARAMETERS; i++) memcpy(&launches.parameters[i], parameters[i], 8);
    return 0;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream,
                   void **parameters, void **extra) {
    Config config = {{x, y, z}, {block_x, block_y, block_z}, shared, stream};
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

static uint64_t handles;

int cuModuleLoadData(uint64_t *module, const char *image) {
    *module = ++handles;
    return memcmp(image, "\177ELF", 4) ? 200 /* CUDA_ERROR_INVALID_IMAGE */ : 0;
}

int cuModuleGetFunction(uint64_t *function) { *function = ++handles; return 0; }
int cuCtxGetCurrent(uint64_t *context) { *context = 1; return 0; }
int cuGetErrorString(int error, const char **text) { *text = "the stand-in refused"; return 0; }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
/* The only one that matters is the size of shared memory. */
int cuDeviceGetAttribute(int *value) { *value = 48 * 1024; return 0; }
/* Attribute 0 is the most threads in a block. */
int cuFuncGetAttribute(int *value, int attribute) { *value = attribute ? 0 : 1024; return 0; }

int cuPointerGetAttribute(uint64_t *value, int attribute, uint64_t pointer) {
    *value = pointer;
    return 0;
}

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuCtxGetDevice)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamIsCapturing)
