/* A mock of CUDA's driver library, which records each launch. No function may be called until `ready` is set. */

#include <string.h>

#include "cuda.h"

int ready;
int sizes[256]; /* Set by the test: the size of each of the kernel's parameters, and then zero. */
unsigned char recorded[4096];
int recorded_bytes;

static CUresult succeed(void) {
  if (!ready) __builtin_trap();
  return CUDA_SUCCESS;
}

static void record(const void *data, int size) {
  memcpy(recorded + recorded_bytes, data, size);
  recorded_bytes += size;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params, void **extra) {
  record(&config->gridDimX, 7 * sizeof(unsigned)); /* The grid, the block and the shared memory. */
  record(&config->hStream, sizeof(CUstream));
  record(&function, sizeof(function));
  for (unsigned i = 0; i < config->numAttrs; i++) {
    record(&config->attrs[i].id, sizeof(int));
    record(&config->attrs[i].value, sizeof(int));
  }
  for (int i = 0; sizes[i]; i++) record(params[i], sizes[i]);
  return function ? succeed() : CUDA_ERROR_INVALID_HANDLE;
}

/* An odd address stands for the host's memory. Any other is moved, as that of mapped memory may be. */
CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
  *(CUdeviceptr *)data = address + 256;
  return address % 2 ? CUDA_ERROR_INVALID_VALUE : succeed();
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  memset(map, shape[0], sizeof(*map));
  return succeed();
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = (CUcontext)1;
  return succeed();
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = "mock error";
  return succeed();
}
