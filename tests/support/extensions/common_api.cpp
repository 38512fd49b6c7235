// What models write against torch's C++ API. Built with both kinds of headers, it must behave the same.
#include <torch/extension.h>
#include <ATen/Dispatch.h>
#include <cfloat>
#include <vector>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_contiguous(), #x " must be contiguous")
using torch::Tensor;

Tensor factories(Tensor x) {
  auto options = torch::TensorOptions().dtype(torch::kFloat64).device(x.device());
  std::vector<int64_t> shape = x.sizes().vec();
  const int rows = x.size(0);
  return torch::zeros({rows, x.size(-1)}, options) + torch::ones(shape, x.options()) * 2 +
         at::full(x.sizes(), 0.5f, torch::dtype(torch::kHalf)) + torch::empty_like(x).fill_(true) +
         torch::zeros({1}, torch::device(torch::kCPU).dtype(torch::kInt32)) + torch::arange(x.size(1)) +
         torch::ones({}, torch::kLong) + x.new_zeros({1}) + torch::ones(1, torch::Device("cpu"));
}

std::vector<Tensor> operators(const Tensor& x) {
  Tensor y = x.clone();
  y += 1;
  y[0] = 7;
  y[1] = x[0] * 3.0;
  auto [values, places] = x.max(1);
  return {y, -x, 1 - x, x / 2, x > 0.5, values, places, x.sum({1, 0}), x.sum(1, true), x.mean(), x.t().contiguous(),
          torch::cat({x, y}, 1), torch::stack(std::vector<Tensor>{x, y}), x.to(torch::kFloat16), x.to("cpu"),
          torch::matmul(x, x.transpose(0, 1)), torch::gelu(x, "tanh"), x.view({-1}).narrow(0, 1, 3), x.clamp(0, 1),
          torch::softmax(x, -1), exp(x), std::get<1>(torch::sort(x)), torch::mse_loss(x, y), x.chunk(2, 1)[1],
          torch::layer_norm(x, {x.size(1)}), x.permute({1, 0}).contiguous(at::MemoryFormat::Contiguous)};
}

std::vector<int64_t> facts(Tensor x) {
  return {x.dim(), x.numel(), x.stride(0), (int64_t)x.element_size(), x.is_cuda(), x.type().is_cuda(), x.get_device(),
          x.dtype() == torch::kFloat32, x.scalar_type() != at::ScalarType::Half, x.dtype() == x.dtype(),
          x.device().type() == torch::kCPU, x.device() == x.device(), x.sizes() == x.t().sizes(), x.sizes().back(),
          x.sizes().slice(1).size() == 1, x.defined(), Tensor().defined(), (int64_t)x.use_count(), (int64_t)x.scalar_type()};
}

template <typename scalar_t>
void doubled(const scalar_t* from, scalar_t* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] + std::max<float>(from[i], -FLT_MAX);
}

Tensor dispatched(Tensor x) {
  CHECK_INPUT(x);
  auto out = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "doubled", ([&] {
    doubled<scalar_t>(x.data_ptr<scalar_t>(), out.mutable_data_ptr<scalar_t>(), x.numel());
  }));
  return out;
}

float accessed(Tensor x) { return x.accessor<float, 2>()[1][2] + x.packed_accessor32<float, 2>().size(1); }
double typed(Tensor x) { return *x.const_data_ptr<float>() + x.sum().item<double>() + x.sum().item().toFloat(); }
Tensor wrapped(Tensor x) { return torch::from_blob(x.data_ptr(), {2}, x.options()).clone(); }
Tensor& in_place(Tensor& x) { return x.mul_(2); }
Tensor undefined() { return {}; }
void nothing() {}
double plain_math(float x) { return abs(x) + std::abs(x) + sqrt(x * x) + pow(x, 2) + fmaxf(x, INFINITY * -1) + M_PI; }

double numbers(int small, int64_t large, float single, double wide, bool flag) { return small + large + single + wide + flag; }
std::string text(const std::string& word, std::vector<int> counts) { return word + std::to_string(counts.size()); }
Tensor optional(Tensor x, c10::optional<Tensor> bias) { return bias.has_value() ? x + *bias : x; }
std::tuple<Tensor, Tensor> pair(Tensor x, at::IntArrayRef shape) { return std::make_tuple(x.reshape(shape), x); }

int sides(std::tuple<int, int> pair) { return std::get<0>(pair) - std::get<1>(pair); }

void checked(Tensor x, int which) {
  TORCH_CHECK(which != 0);
  TORCH_CHECK(which != 1, "got ", x.sizes(), ' ', x.scalar_type(), " ", x.dtype(), " on ", x.device(), 1.5f, true, x.dim());
  TORCH_CHECK_VALUE(which != 2, "value ", which);
  TORCH_CHECK_INDEX(which != 3, std::string("index"));
  AT_ASSERTM(which != 4, "asserted");
  if (which == 5) AT_ERROR("error ", 5);
  if (which == 6) throw std::runtime_error("standard");
  if (which == 7) throw std::invalid_argument("argument");
  if (which == 8) x.size(9);
  if (which == 9) x.sizes().at(9);
  if (which == 10) x.view({7});
}

int macros() {
#if defined(TORCH_CHECK) && TORCH_VERSION_MAJOR >= 2 && !defined(AT_CUDA_CHECK)
  return TORCH_VERSION_MINOR;
#endif
  return -1;
}

#define BIND(name) m.def(#name, torch::wrap_pybind_function(name), #name)
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.doc() = "the module";
  BIND(factories); BIND(operators); BIND(facts); BIND(dispatched); BIND(accessed); BIND(typed); BIND(wrapped);
  BIND(in_place); BIND(undefined); BIND(nothing); BIND(plain_math); BIND(numbers); BIND(text); BIND(optional);
  BIND(pair); BIND(sides); BIND(checked); BIND(macros);
  m.def("unwrapped", &checked);
  const double offset = 0.25;
  m.def("named", [offset](int a, double b) { return a + b + offset; }, "adds", py::arg("a"), py::arg("b") = 1.5);
  m.def("overloaded", [](int) { return 1; }).def("overloaded", [](float) { return 2; }, "the second");
}
