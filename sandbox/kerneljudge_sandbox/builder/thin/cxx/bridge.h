// The interface between the facade and the support library. Both include this file, each with its own definitions
// of torch's classes.
#pragma once

namespace kerneljudge {

// Storage for a torch class whose data members the facade hides. The support library asserts the real sizes.
template <unsigned Size, unsigned Alignment>
struct Bytes {
  alignas(Alignment) unsigned char bytes[Size];
};

// Storage for a class with non-trivial constructors, assignments or destructor. These members call the real ones.
template <class Real, class Storage>
struct Opaque {
  Opaque();
  Opaque(const Opaque&);
  Opaque(Opaque&&) noexcept;
  Opaque& operator=(const Opaque&);
  Opaque& operator=(Opaque&&) noexcept;
  ~Opaque();
  Storage storage;
};

using PointerBytes = Bytes<8, 8>;
using DeviceBytes = Bytes<2, 1>;
using TypeMetaBytes = Bytes<2, 2>;
using OptionsBytes = Bytes<8, 2>;
using TypePropertiesBytes = Bytes<8, 4>;
using ScalarBytes = Bytes<32, 16>;
using StreamBytes = Bytes<16, 8>;
using ListBytes = Bytes<24, 8>;
using GuardBytes = Bytes<96, 8>;  // Never copied or passed, so it only has to be large enough.

void make_tensor_list(ListBytes& list, const void* tensors, unsigned long count);

// An error message, which the support library formats with a real output stream.
class Text {
 public:
  Text();
  Text(Text&& other) noexcept : stream_(other.stream_) { other.stream_ = nullptr; }
  ~Text();
  template <class T>
  void add(const T& value);
  void* stream() const { return stream_; }

 private:
  void* stream_;
};

struct Place {
  const char* function;
  const char* file;
  unsigned line;
};

enum class Fault { error, value, type, index, not_implemented };
[[noreturn]] void fail(Fault fault, Place place, const Text& text);

// pybind11's conversions for one type. If the support library lacks the type, the real headers are used.
struct Converter;
template <class T>
const Converter* converter();

struct Function {
  using Deliver = void (*)(void* receiver, void* result);
  void (*call)(void* callable, void** arguments, Deliver deliver, void* receiver);
  void* callable;
  const Converter* const* types;  // The result's type (null for void), then each argument's.
  unsigned count;
  bool translates_errors;
};

// An extra argument of `m.def`: a docstring, or a parameter's name with an optional default.
struct Remark {
  const char* text;
  bool is_argument;
  void* value;
};

void* to_python(const Converter* converter, void* value);
void define_function(void* module, const char* name, Function function, const Remark* remarks, unsigned count);
void describe_module(void* module, const char* text);
void* declare_module(const char* name, int (*execute)(void* module));
int fill_module(void* module, void (*fill)(void* module));

}  // namespace kerneljudge
