// The torch half of the support library. It is compiled with -fkeep-inline-functions, so that torch's inline
// functions get symbols too.
#include <torch/types.h>
#ifdef KERNELJUDGE_HAS_guard
#include <c10/cuda/CUDAGuard.h>
#endif
#ifdef KERNELJUDGE_HAS_context
#include <ATen/cuda/CUDAContext.h>
#endif

#include <sstream>

#include "bridge.h"

template class c10::ArrayRef<int64_t>;
template const at::Tensor& c10::ArrayRef<at::Tensor>::at(size_t) const;
template c10::Scalar::Scalar(bool);

namespace kerneljudge {

template <class Real, class Storage>
constexpr bool fits = sizeof(Real) == sizeof(Storage) && alignof(Real) == alignof(Storage);
template <class Real, class Storage>
constexpr bool is_plain = fits<Real, Storage> && std::is_trivially_copyable_v<Real>;

// If one of these fails for a release of torch, there is no support library and builds use the real headers.
static_assert(fits<at::Tensor, PointerBytes> && fits<at::Generator, PointerBytes> && fits<c10::Scalar, ScalarBytes>);
static_assert(is_plain<c10::Device, DeviceBytes> && is_plain<caffe2::TypeMeta, TypeMetaBytes>);
static_assert(is_plain<c10::TensorOptions, OptionsBytes> && is_plain<c10::Stream, StreamBytes>);
static_assert(is_plain<at::DeprecatedTypeProperties, TypePropertiesBytes> && is_plain<at::ITensorListRef, ListBytes>);
static_assert(is_plain<c10::IntArrayRef, Bytes<16, 8>> && is_plain<c10::OptionalIntArrayRef, Bytes<24, 8>>);
static_assert(!std::is_convertible_v<at::DeprecatedTypeProperties&, c10::ScalarType>);

template <class Real, class Storage>
Opaque<Real, Storage>::Opaque() { new (this) Real(); }
template <class Real, class Storage>
Opaque<Real, Storage>::Opaque(const Opaque& other) { new (this) Real(reinterpret_cast<const Real&>(other)); }
template <class Real, class Storage>
Opaque<Real, Storage>::Opaque(Opaque&& other) noexcept { new (this) Real(reinterpret_cast<Real&&>(other)); }

template <class Real, class Storage>
Opaque<Real, Storage>& Opaque<Real, Storage>::operator=(const Opaque& other) {
  reinterpret_cast<Real&>(*this) = reinterpret_cast<const Real&>(other);
  return *this;
}

template <class Real, class Storage>
Opaque<Real, Storage>& Opaque<Real, Storage>::operator=(Opaque&& other) noexcept {
  reinterpret_cast<Real&>(*this) = reinterpret_cast<Real&&>(other);
  return *this;
}

template <class Real, class Storage>
Opaque<Real, Storage>::~Opaque() {
  static_assert(sizeof(Real) <= sizeof(Storage) && alignof(Real) <= alignof(Storage));
  reinterpret_cast<Real*>(this)->~Real();
}

template struct Opaque<at::TensorBase, PointerBytes>;
template struct Opaque<at::Generator, PointerBytes>;

#ifdef KERNELJUDGE_HAS_guard
static_assert(is_plain<c10::cuda::CUDAStream, StreamBytes>);
template Opaque<c10::cuda::CUDAGuard, GuardBytes>::~Opaque();
template Opaque<c10::cuda::CUDAStreamGuard, GuardBytes>::~Opaque();
template Opaque<c10::cuda::OptionalCUDAGuard, GuardBytes>::Opaque();
template Opaque<c10::cuda::OptionalCUDAGuard, GuardBytes>::~Opaque();
#endif

void make_tensor_list(ListBytes& list, const void* tensors, unsigned long count) {
  new (&list) at::ITensorListRef(at::TensorList(static_cast<const at::Tensor*>(tensors), count));
}

static std::ostringstream& stream_of(const Text& text) { return *static_cast<std::ostringstream*>(text.stream()); }

Text::Text() : stream_(new std::ostringstream) {}
Text::~Text() { delete static_cast<std::ostringstream*>(stream_); }

template <class T>
void Text::add(const T& value) { stream_of(*this) << c10::str(value); }
template <>
void Text::add(const Text& text) { stream_of(*this) << stream_of(text).str(); }

#define PRINTABLE(...) template void Text::add<__VA_ARGS__>(std::add_const_t<__VA_ARGS__>&);
PRINTABLE(bool) PRINTABLE(char) PRINTABLE(signed char) PRINTABLE(unsigned char) PRINTABLE(short)
PRINTABLE(int) PRINTABLE(unsigned) PRINTABLE(long) PRINTABLE(unsigned long)
PRINTABLE(long long) PRINTABLE(unsigned long long) PRINTABLE(float) PRINTABLE(double)
PRINTABLE(const char*) PRINTABLE(std::string) PRINTABLE(std::vector<int64_t>) PRINTABLE(c10::IntArrayRef)
PRINTABLE(c10::ScalarType) PRINTABLE(caffe2::TypeMeta) PRINTABLE(c10::Device) PRINTABLE(c10::DeviceType)

void fail(Fault fault, Place place, const Text& text) {
  const c10::SourceLocation location{place.function, place.file, place.line};
  const std::string message = stream_of(text).str();
  switch (fault) {
    case Fault::value: throw c10::ValueError(location, message);
    case Fault::type: throw c10::TypeError(location, message);
    case Fault::index: throw c10::IndexError(location, message);
    case Fault::not_implemented: throw c10::NotImplementedError(location, message);
    default: throw c10::Error(location, message);
  }
}

}  // namespace kerneljudge
