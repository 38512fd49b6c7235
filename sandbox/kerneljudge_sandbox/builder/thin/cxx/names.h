// The includes and forward declarations that every facade starts with. Each FROM_TORCH marker, here and in the
// other headers, is replaced by those of torch's own declarations that the source needs.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include <torch/headeronly/macros/Macros.h>

namespace caffe2 {
class TypeMeta;
}

namespace c10 {
template <class T>
class ArrayRef;
template <class T>
class OptionalArrayRef;
template <class T>
class IListRef;
struct Device;
struct TensorOptions;
class Scalar;
class Stream;
struct Half;
struct BFloat16;
}  // namespace c10

namespace at {
class TensorBase;
class Tensor;
class DeprecatedTypeProperties;
struct Generator;
struct Dimname;

#ifdef KERNELJUDGE_HAS_accessors
#ifdef __CUDACC__
using torch::headeronly::RestrictPtrTraits;
#endif
namespace detail {
template <size_t Dimensions, class Index>
struct IndexBoundsCheck;
}
#endif
}  // namespace at

#ifdef KERNELJUDGE_HAS_types
namespace torch {
using namespace at;
}
#endif

FROM_TORCH(early)
