// The peers that need CUDA C++: CUB's batched copy and the driver's own, for native.py to call.
//
// Each function makes one copy, waits for it and stores the wall-clock seconds, so that Python's cost
// is not counted. It returns null, or what went wrong.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cub/device/device_memcpy.cuh>

namespace {

const char* message(cudaError_t status) {
  if (status == cudaSuccess) return nullptr;
  cudaGetLastError();  // Or CUB would report it again for the next copy.
  return cudaGetErrorString(status);
}

template <typename Enqueue>
const char* timed(double* seconds, Enqueue enqueue) {
  static cudaStream_t stream;
  static const cudaError_t created = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (created != cudaSuccess) return message(created);

  const auto start = std::chrono::steady_clock::now();
  cudaError_t status = enqueue(stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return message(status);
}

}  // namespace

// Copies `count` pieces, whose tables are in device memory. With no `scratch`, only sets `scratch_bytes`.
extern "C" const char* cub_copy(double* seconds, void* scratch, size_t* scratch_bytes, void** sources,
                                void** targets, uint32_t* sizes, size_t count) {
  return timed(seconds, [&](cudaStream_t stream) {
    return cub::DeviceMemcpy::Batched(scratch, *scratch_bytes, sources, targets, sizes, count, stream);
  });
}

// Copies `depth` planes of `height` rows of `width` bytes, by the simplest call that can. On each side,
// rows are `pitch` bytes apart and planes `rows` rows apart.
extern "C" const char* driver_copy(double* seconds, size_t width, size_t height, size_t depth, void* src,
                                   size_t src_pitch, size_t src_rows, void* dst, size_t dst_pitch,
                                   size_t dst_rows) {
  cudaMemcpy3DParms box = {};
  box.srcPtr = make_cudaPitchedPtr(src, src_pitch, width, src_rows);
  box.dstPtr = make_cudaPitchedPtr(dst, dst_pitch, width, dst_rows);
  box.extent = make_cudaExtent(width, height, depth);
  box.kind = cudaMemcpyDefault;
  return timed(seconds, [&](cudaStream_t stream) {
    if (depth > 1) return cudaMemcpy3DAsync(&box, stream);
    if (height > 1) return cudaMemcpy2DAsync(dst, dst_pitch, src, src_pitch, width, height, box.kind, stream);
    return cudaMemcpyAsync(dst, src, width, box.kind, stream);
  });
}
