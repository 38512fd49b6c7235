// The Python half of the support library. It registers the functions that a facade describes with the real
// pybind11.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bridge.h"

namespace kerneljudge {

// A converted argument, kept alive until the call returns.
struct Loaded {
  virtual ~Loaded() = default;
  virtual void* value() = 0;
};

struct Converter {
  const char* name;
  std::unique_ptr<Loaded> (*load)(py::handle source, bool convert);
  py::handle (*cast)(void* value);
};

namespace {

template <class T>
struct LoadedAs : Loaded {
  py::detail::make_caster<T> caster;
  std::optional<T> converted;
  void* value() override { return &converted.emplace(py::detail::cast_op<T>(std::move(caster))); }
};

template <class T>
std::unique_ptr<Loaded> load(py::handle source, bool convert) {
  auto loaded = std::make_unique<LoadedAs<T>>();
  return loaded->caster.load(source, convert) ? std::move(loaded) : nullptr;
}

template <class T>
py::handle cast(void* value) {
  return py::detail::make_caster<T>::cast(std::move(*static_cast<T*>(value)), py::return_value_policy::move, {});
}

py::handle dispatch(py::detail::function_call& call) {
  const Function& function = *static_cast<const Function*>(call.func.data[0]);
  c10::SmallVector<std::unique_ptr<Loaded>, 16> loaded;
  c10::SmallVector<void*, 16> arguments;
  for (unsigned index = 0; index < function.count; ++index) {
    loaded.push_back(function.types[index + 1]->load(call.args[index], call.args_convert[index]));
    if (!loaded.back()) return PYBIND11_TRY_NEXT_OVERLOAD;
    arguments.push_back(loaded.back()->value());
  }
  struct Receiver {
    const Converter* type;
    py::object result;
  } receiver{function.types[0], py::none()};
  const auto run = [&] {
    function.call(function.callable, arguments.data(), [](void* to, void* value) {
      auto& receiver = *static_cast<Receiver*>(to);
      receiver.result = py::reinterpret_steal<py::object>(receiver.type->cast(value));
    }, &receiver);
  };
  function.translates_errors ? torch::wrap_pybind_function(std::move(run))() : run();
  return receiver.result.release();
}

std::string signature_of(const Function& function) {
  std::string text = "(";
  for (unsigned index = 1; index <= function.count; ++index) {
    text += (index > 1 ? ", {" : "{") + std::string(function.types[index]->name) + "}";
  }
  return text + ") -> " + (function.types[0] ? function.types[0]->name : "None");
}

struct DescribedFunction : py::cpp_function {
  DescribedFunction(py::handle module, const char* name, Function function, c10::ArrayRef<Remark> remarks) {
    auto record = make_function_record();
    record->impl = dispatch;
    record->data[0] = new Function(function);
    record->free_data = [](py::detail::function_record* ended) { delete static_cast<Function*>(ended->data[0]); };
    record->nargs_pos = function.count;
    const py::object earlier = py::getattr(module, name, py::none());
    py::detail::process_attributes<py::name, py::scope, py::sibling>::init(
        py::name(name), py::scope(module), py::sibling(earlier), record.get());
    for (const Remark& remark : remarks) {
      if (!remark.is_argument) {
        py::detail::process_attributes<const char*>::init(remark.text, record.get());
      } else if (!remark.value) {
        py::detail::process_attributes<py::arg>::init(py::arg(remark.text), record.get());
      } else {
        const py::arg_v argument(remark.text, py::handle(static_cast<PyObject*>(remark.value)));
        py::detail::process_attributes<py::arg_v>::init(argument, record.get());
      }
    }
    const std::type_info* const no_classes[] = {nullptr};
    initialize_generic(std::move(record), signature_of(function).c_str(), no_classes, function.count);
  }
};

py::module_ module_at(void* module) { return py::reinterpret_borrow<py::module_>(static_cast<PyObject*>(module)); }

}  // namespace

template <class T>
const Converter* converter() {
  static constexpr auto name = py::detail::make_caster<T>::name;
  static const Converter converter{name.text, load<T>, cast<T>};
  return &converter;
}

template <>
const Converter* converter<void>() { return nullptr; }

#define CONVERTIBLE(...) template const Converter* converter<__VA_ARGS__>();
#define IN_CONTAINERS_TOO(T) CONVERTIBLE(T) CONVERTIBLE(std::optional<T>) CONVERTIBLE(std::vector<T>)
using at::Tensor;
IN_CONTAINERS_TOO(Tensor) IN_CONTAINERS_TOO(int) IN_CONTAINERS_TOO(long)
IN_CONTAINERS_TOO(float) IN_CONTAINERS_TOO(double) CONVERTIBLE(bool)
CONVERTIBLE(unsigned) CONVERTIBLE(unsigned long) CONVERTIBLE(long long) CONVERTIBLE(unsigned long long)
CONVERTIBLE(std::string) CONVERTIBLE(c10::IntArrayRef) CONVERTIBLE(std::pair<Tensor, Tensor>)
CONVERTIBLE(std::tuple<Tensor, Tensor>) CONVERTIBLE(std::tuple<Tensor, Tensor, Tensor>)
CONVERTIBLE(std::tuple<Tensor, Tensor, Tensor, Tensor>)
CONVERTIBLE(std::tuple<int, int>) CONVERTIBLE(std::tuple<int, int, int>) CONVERTIBLE(std::pair<int, int>)
CONVERTIBLE(std::tuple<long, long>) CONVERTIBLE(std::tuple<long, long, long>)

void* to_python(const Converter* converter, void* value) { return converter->cast(value).ptr(); }

void define_function(void* module, const char* name, Function function, const Remark* remarks, unsigned count) {
  py::module_ owner = module_at(module);
  owner.add_object(name, DescribedFunction(owner, name, function, {remarks, count}), true);
}

void describe_module(void* module, const char* text) { module_at(module).doc() = text; }

void* declare_module(const char* name, int (*execute)(void*)) {
  auto slots = new PyModuleDef_Slot[2]{{Py_mod_exec, reinterpret_cast<void*>(execute)}, {0, nullptr}};
  return PyModuleDef_Init(new PyModuleDef{PyModuleDef_HEAD_INIT, name, nullptr, 0, nullptr, slots});
}

int fill_module(void* module, void (*fill)(void*)) {
  try {
    py::detail::get_internals();
    fill(module);
    return 0;
  }
  PYBIND11_CATCH_INIT_EXCEPTIONS
  return -1;
}

}  // namespace kerneljudge
