"""A product for Hopper (sm_90a), put together from CUTLASS's templates.

It needs rows that are aligned to 16 bytes. Other operands are copied to that form first.
"""

import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
#include <c10/cuda/CUDAStream.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>

using Element = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Rows, 8, Element, Rows, 8,
    cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Stages = cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>;

template <class LayoutA, class LayoutB>
torch::Tensor product_in(torch::Tensor a, torch::Tensor b) {
    using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
        cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Element, LayoutA, 8, Element, LayoutB, 8, float,
        Tile, Cluster, Stages, cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
    using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;
    using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
    int m = a.size(0), k = a.size(1), n = b.size(1);
    auto out = torch::empty({m, n}, a.options());
    auto elements = [](const torch::Tensor& tensor) { return static_cast<Element*>(tensor.data_ptr()); };
    auto a_stride = cutlass::make_cute_packed_stride(typename Kernel::StrideA{}, {m, k, 1});
    auto b_stride = cutlass::make_cute_packed_stride(typename Kernel::StrideB{}, {n, k, 1});
    auto out_stride = cutlass::make_cute_packed_stride(typename Kernel::StrideD{}, {m, n, 1});
    typename Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        {m, n, k, 1},
        {elements(a), a_stride, elements(b), b_stride},
        {{1.0f, 0.0f}, nullptr, out_stride, elements(out), out_stride}};
    auto status = Gemm().run(arguments, nullptr, c10::cuda::getCurrentCUDAStream());
    TORCH_CHECK(status == cutlass::Status::kSuccess, cutlassGetStatusString(status));
    return out;
}

torch::Tensor product(torch::Tensor a, torch::Tensor b) {
    bool a_rows = a.is_contiguous(), b_rows = b.is_contiguous();
    if (a_rows) return b_rows ? product_in<Rows, Rows>(a, b) : product_in<Rows, Columns>(a, b);
    return b_rows ? product_in<Columns, Rows>(a, b) : product_in<Columns, Columns>(a, b);
}
"""
extension = load_inline(
    "product",
    "torch::Tensor product(torch::Tensor a, torch::Tensor b);",
    CUDA,
    functions=["product"],
    extra_cuda_cflags=["-O3", "-DNDEBUG"],
)


def aligned(matrix):
    """The matrix on a 16-byte boundary, and padded with zeros to sizes that are multiples of 8."""
    rows, columns = matrix.shape
    if rows % 8 or columns % 8:
        return torch.nn.functional.pad(matrix, (0, -columns % 8, 0, -rows % 8)).contiguous()
    return matrix.clone() if matrix.data_ptr() % 16 else matrix


def matmul(a, b):
    return extension.product(aligned(a), aligned(b))[: a.shape[0], : b.shape[1]]
