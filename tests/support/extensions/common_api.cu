// What models write in CUDA files, beyond common_api.cpp.
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

template <typename scalar_t>
__global__ void shifted_kernel(const scalar_t* __restrict__ x, scalar_t* out, int64_t count, float shift) {
  const int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
  CUDA_KERNEL_ASSERT(blockDim.x % C10_WARP_SIZE == 0);
  if (i < count) out[i] = static_cast<scalar_t>(max(float(x[i] * x[i]), std::numeric_limits<float>::lowest()) + shift);
}

torch::Tensor shifted(torch::Tensor x, double shift) {
  TORCH_CHECK(x.is_cuda(), "x is on ", x.device());
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto out = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::ScalarType::Half, at::ScalarType::BFloat16, x.scalar_type(), "shifted", [&] {
    shifted_kernel<scalar_t><<<(x.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), x.numel(), shift);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

using Matrix = torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits>;
__global__ void transposed_kernel(const Matrix x, Matrix out) { out[threadIdx.x][blockIdx.x] = x[blockIdx.x][threadIdx.x]; }

torch::Tensor transposed(torch::Tensor x) {
  c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty({x.size(1), x.size(0)}, torch::TensorOptions().dtype(x.dtype()).device(torch::kCUDA, 0));
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream().stream();
  transposed_kernel<<<x.size(0), x.size(1), 0, stream>>>(
      x.packed_accessor32<float, 2, torch::RestrictPtrTraits>(), out.packed_accessor32<float, 2, torch::RestrictPtrTraits>());
  return out;
}

torch::Tensor scaled(torch::Tensor x, float factor) {
  auto out = x.clone();
  const cublasStatus_t status = cublasSscal(at::cuda::getCurrentCUDABlasHandle(), x.numel(), &factor, out.data_ptr<float>(), 1);
  TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "status ", status);
  return out;
}

bool on_a_side_stream() {
  const at::cuda::CUDAStream side = at::cuda::getStreamFromPool();
  {
    at::cuda::CUDAStreamGuard guard(side);
    if (at::cuda::getCurrentCUDAStream() != side) return false;
  }
  return at::cuda::getCurrentCUDAStream() != side && at::cuda::getCurrentDeviceProperties()->warpSize == 32;
}

void failing() { AT_CUDA_CHECK(cudaErrorInvalidValue); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("shifted", &shifted).def("transposed", &transposed).def("scaled", &scaled);
  m.def("on_a_side_stream", &on_a_side_stream).def("failing", &failing);
}
