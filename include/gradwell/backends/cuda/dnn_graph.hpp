// Builds a graph of cuDNN's operations: one convolution, or a pattern that cuDNN fuses.
#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <utility>
#include <vector>

#include "gradwell/backends/cuda/dnn_descriptor.hpp"
#include "gradwell/base/dtype.hpp"
#include "gradwell/base/layout.hpp"

namespace gradwell::detail::cuda {

inline cudnnDataType_t dnn_type(DType dtype) {
  if (is_half(dtype)) return dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
  return dtype == DType::float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

struct DnnTensor {
  const DnnDescriptor* descriptor;
  Layout layout;
  cudnnDataType_t type;
};

/// It owns every descriptor, since cuDNN does not promise that one copies those that it is given.
class DnnGraph {
 public:
  /// A tensor in device memory. `id` is below 256.
  DnnTensor tensor(std::int64_t id, cudnnDataType_t type, const Layout& layout, std::int64_t alignment = 16) {
    return finished(start_tensor(id, type, layout, alignment), type, layout);
  }

  /// A number that is read from the host at each execution.
  DnnTensor number(std::int64_t id, cudnnDataType_t type) {
    const Layout layout = row_major({1, 1, 1, 1});
    const DnnDescriptor& made = start_tensor(id, type, layout, 16);
    made.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true);
    return finished(made, type, layout);
  }

  /// A result that stays inside the fused kernels.
  DnnTensor inner(const Layout& layout, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    const DnnDescriptor& made = start_tensor(next_inner_id_++, type, layout, 16);
    made.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true);
    return finished(made, type, layout);
  }

  // Each operation returns its `result`.
  DnnTensor pointwise(const DnnTensor& result, cudnnPointwiseMode_t mode, std::initializer_list<DnnTensor> inputs,
                      cudnnDataType_t precision = CUDNN_DATA_FLOAT, std::int64_t axis = -1) {
    const DnnDescriptor& how = add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    how.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode);
    how.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) how.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis);
    how.finalize();
    const DnnDescriptor& operation = add_operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, how);
    const DnnDescriptor::Name names[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    for (std::size_t i = 0; i < inputs.size(); ++i) operation.set(names[i], *inputs.begin()[i].descriptor);
    return conclude(operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  }

  DnnTensor reduce(const DnnTensor& result, cudnnReduceTensorOp_t kind, const DnnTensor& input) {
    const DnnDescriptor& how = add(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    how.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, kind);
    how.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    how.finalize();
    const DnnDescriptor& operation = add_operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, how);
    operation.set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, *input.descriptor);
    return conclude(operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result);
  }

  DnnTensor multiply(const DnnTensor& result, const DnnTensor& left, const DnnTensor& right) {
    const DnnDescriptor& how = add(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    how.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    how.finalize();
    const DnnDescriptor& operation = add_operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, how);
    operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, *left.descriptor);
    operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, *right.descriptor);
    return conclude(operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, result);
  }

  /// The same memory with the last two dimensions swapped, rounded to `type`.
  DnnTensor transpose(const DnnTensor& input, cudnnDataType_t type) {
    const DnnTensor result = inner(transposed(input.layout), type);
    const DnnDescriptor& operation = add_operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, *input.descriptor);
    return conclude(operation, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result);
  }

  static Layout transposed(Layout layout) {
    std::swap(layout.sizes[-1], layout.sizes[-2]);
    std::swap(layout.strides[-1], layout.strides[-2]);
    return layout;
  }

  const DnnDescriptor& add(cudnnBackendDescriptorType_t type) { return parts_.emplace_back(type); }
  const DnnDescriptor& add_operation(cudnnBackendDescriptorType_t type) {
    operations_.push_back(add(type).get());
    return parts_.back();
  }

  /// Call it once, after the last operation.
  const DnnDescriptor& finish(cudnnHandle_t handle) {
    const DnnDescriptor& graph = add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    graph.set_array(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_.size(),
                    operations_.data());
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
    graph.finalize();
    return graph;
  }

 private:
  const DnnDescriptor& start_tensor(std::int64_t id, cudnnDataType_t type, const Layout& layout,
                                    std::int64_t alignment) {
    const DnnDescriptor& made = add(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    made.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type);
    made.set(CUDNN_ATTR_TENSOR_DIMENSIONS, {layout.sizes.data(), layout.sizes.size()});
    made.set(CUDNN_ATTR_TENSOR_STRIDES, {layout.strides.data(), layout.strides.size()});
    made.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id);
    made.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment);
    return made;
  }

  static DnnTensor finished(const DnnDescriptor& made, cudnnDataType_t type, const Layout& layout) {
    made.finalize();
    return {&made, layout, type};
  }

  static DnnTensor conclude(const DnnDescriptor& operation, DnnDescriptor::Name name, const DnnTensor& result) {
    operation.set(name, *result.descriptor);
    operation.finalize();
    return result;
  }

  std::deque<DnnDescriptor> parts_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  std::int64_t next_inner_id_ = 256;
};

}  // namespace gradwell::detail::cuda
