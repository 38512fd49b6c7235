import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <torch/extension.h>

constexpr int THREADS = 128;

__global__ void argmax_kernel(const float* x, int64_t* out, int columns) {
    __shared__ float values[THREADS];
    __shared__ int places[THREADS];
    int t = threadIdx.x;
    float best = -INFINITY;
    int place = 0;
    for (int i = t; i < columns; i += THREADS) {
        float value = x[blockIdx.x * columns + i];
        if (value > best) {
            best = value;
            place = i;
        }
    }
    values[t] = best;
    places[t] = place;
    __syncthreads();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) {
            float rival = values[t + step];
            // Of equal values, the first one wins.
            if (rival > values[t] || (rival == values[t] && places[t + step] < places[t])) {
                values[t] = rival;
                places[t] = places[t + step];
            }
        }
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = places[0];
}

torch::Tensor row_argmax(torch::Tensor x) {
    int rows = x.size(0), columns = x.size(1);
    auto out = torch::empty({rows}, x.options().dtype(torch::kInt64));
    argmax_kernel<<<rows, THREADS>>>(x.data_ptr<float>(), out.data_ptr<int64_t>(), columns);
    return out;
}
"""
DECLARATION = "torch::Tensor row_argmax(torch::Tensor x);"
extension = load_inline("argmax", DECLARATION, CODE, functions=["row_argmax"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.row_argmax(x)
