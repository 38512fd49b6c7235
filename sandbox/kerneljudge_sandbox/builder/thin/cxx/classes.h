// torch's classes, with the real names and sizes, so that calls go straight to the real members.
namespace caffe2 {
class TypeMeta {
  kerneljudge::TypeMetaBytes kerneljudge_;
  LIFTED(caffe2::TypeMeta)
};
}  // namespace caffe2

namespace c10 {

struct Device {
  LIFTED(c10::Device)
 private:
  kerneljudge::DeviceBytes kerneljudge_;
};

class Stream {
  kerneljudge::StreamBytes kerneljudge_;
  LIFTED(c10::Stream)
};

class Scalar {
  kerneljudge::ScalarBytes kerneljudge_;
  LIFTED(c10::Scalar)
};

struct TensorOptions {
  LIFTED(c10::TensorOptions)
 private:
  kerneljudge::OptionsBytes kerneljudge_;
};

}  // namespace c10

namespace at {

// These two only stand in signatures.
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
  LIFTED(at::DeprecatedTypeProperties)
};

class TensorBase {
  kerneljudge::Opaque<TensorBase, kerneljudge::PointerBytes> kerneljudge_;
  LIFTED(at::TensorBase)
};

class Tensor : public TensorBase {
  LIFTED(at::Tensor)
};

}  // namespace at

#ifdef KERNELJUDGE_HAS_stream
namespace c10::cuda {

class CUDAStream {
  kerneljudge::StreamBytes kerneljudge_;
  LIFTED(c10::cuda::CUDAStream)
};

#ifdef KERNELJUDGE_HAS_guard
class CUDAGuard {
  kerneljudge::Opaque<CUDAGuard, kerneljudge::GuardBytes> kerneljudge_;
  LIFTED(c10::cuda::CUDAGuard)
};

class OptionalCUDAGuard {
  kerneljudge::Opaque<OptionalCUDAGuard, kerneljudge::GuardBytes> kerneljudge_;
  LIFTED(c10::cuda::OptionalCUDAGuard)
};

class CUDAStreamGuard {
  kerneljudge::Opaque<CUDAStreamGuard, kerneljudge::GuardBytes> kerneljudge_;
  LIFTED(c10::cuda::CUDAStreamGuard)
};
#endif

}  // namespace c10::cuda
#endif

LIFTED(late)
