// The functions and types that torch's check and dispatch macros expand to. The macros are copied from torch.
namespace kerneljudge {

template <class T>
void add_part(Text& text, const T& part) {
  if constexpr (std::is_convertible_v<const T&, const char*>) {
    text.add<const char*>(part);
  } else if constexpr (std::is_enum_v<T> && std::is_convertible_v<T, int>) {
    text.add(+part);
  } else {
    text.add(part);
  }
}

template <class... Parts>
Text join(const Parts&... parts) {
  Text text;
  (add_part(text, parts), ...);
  return text;
}

template <c10::ScalarType>
struct TypeOf;
template <> struct TypeOf<c10::ScalarType::Bool> { using type = bool; };
template <> struct TypeOf<c10::ScalarType::Byte> { using type = uint8_t; };
template <> struct TypeOf<c10::ScalarType::Char> { using type = int8_t; };
template <> struct TypeOf<c10::ScalarType::Short> { using type = int16_t; };
template <> struct TypeOf<c10::ScalarType::Int> { using type = int; };
template <> struct TypeOf<c10::ScalarType::Long> { using type = int64_t; };
template <> struct TypeOf<c10::ScalarType::Half> { using type = c10::Half; };
template <> struct TypeOf<c10::ScalarType::BFloat16> { using type = c10::BFloat16; };
template <> struct TypeOf<c10::ScalarType::Float> { using type = float; };
template <> struct TypeOf<c10::ScalarType::Double> { using type = double; };

}  // namespace kerneljudge

namespace torch::headeronly::impl {
template <c10::ScalarType Type>
using ScalarTypeToCPPTypeT = typename kerneljudge::TypeOf<Type>::type;
}

namespace at {
constexpr bool should_include_kernel_dtype(const char*, c10::ScalarType) { return true; }
}

namespace c10 {

template <class... Parts>
kerneljudge::Text str(const Parts&... parts) { return kerneljudge::join(parts...); }

// Functions that throw, in place of the exception classes: `throw` works, but `catch` needs the real headers.
#define KERNELJUDGE_ERROR(name, fault)                                    \
  inline int name(kerneljudge::Place at, const kerneljudge::Text& text) { \
    fail(kerneljudge::Fault::fault, at, text);                            \
  }
KERNELJUDGE_ERROR(ValueError, value)
KERNELJUDGE_ERROR(TypeError, type)
KERNELJUDGE_ERROR(IndexError, index)
KERNELJUDGE_ERROR(NotImplementedError, not_implemented)

namespace detail {

template <class... Parts>
kerneljudge::Text torchCheckMsgImpl(const char* otherwise, const Parts&... parts) {
  return sizeof...(parts) ? kerneljudge::join(parts...) : kerneljudge::join(otherwise);
}

[[noreturn]] inline void torchCheckFail(
    const char* function, const char* file, uint32_t line, const kerneljudge::Text& text) {
  fail(kerneljudge::Fault::error, {function, file, line}, text);
}

[[noreturn]] inline void torchInternalAssertFail(
    const char* function, const char* file, uint32_t line, const char* condition, const kerneljudge::Text& text) {
  torchCheckFail(function, file, line, kerneljudge::join(condition, text));
}

}  // namespace detail
}  // namespace c10

namespace kerneljudge {
template <>
void Text::add(const Text& text);
}
