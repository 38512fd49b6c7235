// The facade's stand-in for pybind11, enough for `m.def`. It only describes each function to the support library,
// where the real pybind11 converts the arguments and makes the call.
#ifdef KERNELJUDGE_HAS_python
namespace kerneljudge {

template <class Callable>
struct Translating {
  Callable callable;
};

template <class Callable, class Result, class... Arguments>
struct Caller {
  template <size_t... Index>
  static Result invoke(void* callable, void** arguments, std::index_sequence<Index...>) {
    return (*static_cast<Callable*>(callable))(
        static_cast<Arguments&&>(*static_cast<std::decay_t<Arguments>*>(arguments[Index]))...);
  }

  static void call(void* callable, void** arguments, Function::Deliver deliver, void* receiver) {
    constexpr auto indices = std::index_sequence_for<Arguments...>();
    if constexpr (std::is_void_v<Result>) {
      invoke(callable, arguments, indices);
    } else {
      std::decay_t<Result> result = invoke(callable, arguments, indices);
      deliver(receiver, &result);
    }
  }

  static constexpr unsigned count = sizeof...(Arguments);

  static Function describe(Callable callable, bool translates_errors) {
    auto types = new const Converter*[count + 1]{
        converter<std::decay_t<Result>>(), converter<std::decay_t<Arguments>>()...};
    return {call, new Callable(std::move(callable)), types, count, translates_errors};
  }
};

template <class Callable, class Result, class... Arguments>
Caller<Callable, Result, Arguments...> caller_of(Result (*)(Arguments...));
template <class Callable, class Result, class Closure, class... Arguments>
Caller<Callable, Result, Arguments...> caller_of(Result (Closure::*)(Arguments...) const);

template <class Callable>
auto caller() {
  if constexpr (std::is_pointer_v<Callable>) {
    return decltype(caller_of<Callable>(Callable()))();
  } else {
    return decltype(caller_of<Callable>(&Callable::operator()))();
  }
}

class Argument {
 public:
  explicit Argument(const char* name) : remark_{name, true, nullptr} {}

  template <class T>
  Argument operator=(T value) const {
    Argument with_default = *this;
    with_default.remark_.value = to_python(converter<T>(), &value);
    return with_default;
  }

  operator Remark() const { return remark_; }

 private:
  Remark remark_;
};

class Module {
  struct Docstring {
    void* module;
    void operator=(const char* text) const { describe_module(module, text); }
  };

  static Remark remark(const char* docstring) { return {docstring, false, nullptr}; }
  static Remark remark(const Argument& argument) { return argument; }

  template <class Callable, class... Remarks>
  Module& define(const char* name, Callable callable, bool translates_errors, const Remarks&... remarks) {
    using Described = decltype(caller<Callable>());
    constexpr unsigned named = (0 + ... + std::is_same_v<Remarks, Argument>);
    static_assert(named == 0 || named == Described::count, "pybind11 wants a name for every argument or for none");
    const Remark all[] = {remark(remarks)..., {}};
    const Function function = Described::describe(std::move(callable), translates_errors);
    define_function(module_, name, function, all, sizeof...(remarks));
    return *this;
  }

  void* module_;

 public:
  explicit Module(void* module) : module_(module) {}

  Docstring doc() const { return {module_}; }

  template <class Callable, class... Remarks>
  Module& def(const char* name, Callable callable, const Remarks&... remarks) {
    return define(name, std::move(callable), false, remarks...);
  }

  template <class Callable, class... Remarks>
  Module& def(const char* name, Translating<Callable> wrapped, const Remarks&... remarks) {
    return define(name, std::move(wrapped.callable), true, remarks...);
  }
};

}  // namespace kerneljudge

namespace pybind11 {
using module_ = kerneljudge::Module;
using module = kerneljudge::Module;
using arg = kerneljudge::Argument;
}  // namespace pybind11

namespace py = pybind11;

namespace torch {
template <class Callable>
kerneljudge::Translating<Callable> wrap_pybind_function(Callable callable) { return {std::move(callable)}; }
}

#define KERNELJUDGE_MODULE(name, variable)                                 \
  static void kerneljudge_fill_##name(pybind11::module_&);                 \
  extern "C" __attribute__((visibility("default"))) void* PyInit_##name() { \
    return kerneljudge::declare_module(#name, [](void* module) {           \
      return kerneljudge::fill_module(module, [](void* filled) {           \
        pybind11::module_ wrapper(filled);                                 \
        kerneljudge_fill_##name(wrapper);                                  \
      });                                                                  \
    });                                                                    \
  }                                                                        \
  void kerneljudge_fill_##name(pybind11::module_& variable)
#define PYBIND11_MODULE(name, variable) KERNELJUDGE_MODULE(name, variable)
#endif

FROM_TORCH(macros)
