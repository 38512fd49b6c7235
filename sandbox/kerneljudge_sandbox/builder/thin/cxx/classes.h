// The facade's versions of torch's classes. They have the real names and sizes, so calls link to the real members.
namespace caffe2 {
class TypeMeta {
  kerneljudge::TypeMetaBytes kerneljudge_;
  FROM_TORCH(caffe2::TypeMeta)
};
}  // namespace caffe2

namespace c10 {

struct Device {
  FROM_TORCH(c10::Device)
 private:
  kerneljudge::DeviceBytes kerneljudge_;
};

class Stream {
  kerneljudge::StreamBytes kerneljudge_;
  FROM_TORCH(c10::Stream)
};

class Scalar {
  kerneljudge::ScalarBytes kerneljudge_;
  FROM_TORCH(c10::Scalar)
};

struct TensorOptions {
  FROM_TORCH(c10::TensorOptions)
 private:
  kerneljudge::OptionsBytes kerneljudge_;
};

}  // namespace c10

namespace at {

// These two classes only occur in signatures.
struct Generator {
  Generator() = delete;

 private:
  kerneljudge::Opaque<Generator, kerneljudge::PointerBytes> kerneljudge_;
};

struct Dimname {
 private:
  Dimname();
  kerneljudge::TypePropertiesBytes kerneljudge_;
};

class DeprecatedTypeProperties {
  kerneljudge::TypePropertiesBytes kerneljudge_;
  FROM_TORCH(at::DeprecatedTypeProperties)
};

class TensorBase {
  kerneljudge::Opaque<TensorBase, kerneljudge::PointerBytes> kerneljudge_;
  FROM_TORCH(at::TensorBase)
};

class Tensor : public TensorBase {
  FROM_TORCH(at::Tensor)
};

}  // namespace at

#ifdef KERNELJUDGE_HAS_stream
namespace c10::cuda {

class CUDAStream {
  kerneljudge::StreamBytes kerneljudge_;
  FROM_TORCH(c10::cuda::CUDAStream)
};

#ifdef KERNELJUDGE_HAS_guard
class CUDAGuard {
  kerneljudge::Opaque<CUDAGuard, kerneljudge::GuardBytes> kerneljudge_;
  FROM_TORCH(c10::cuda::CUDAGuard)
};

class OptionalCUDAGuard {
  kerneljudge::Opaque<OptionalCUDAGuard, kerneljudge::GuardBytes> kerneljudge_;
  FROM_TORCH(c10::cuda::OptionalCUDAGuard)
};

class CUDAStreamGuard {
  kerneljudge::Opaque<CUDAStreamGuard, kerneljudge::GuardBytes> kerneljudge_;
  FROM_TORCH(c10::cuda::CUDAStreamGuard)
};
#endif

}  // namespace c10::cuda
#endif

FROM_TORCH(late)
