// Runs a graph that cuDNN fuses, such as attention, one operation after another as cuDNN's manual defines them.
#include <cmath>
#include <set>

#include "emulator/cudnn_record.hpp"
#include "emulator/elements.hpp"
#include "emulator/memory.hpp"

namespace emulator {
namespace {

using Place = std::array<std::int64_t, 4>;

struct Operand {
  DnnTensor tensor;  ///< its data is null if it is virtual or passed by value
  std::int64_t id;
  std::int64_t type;
  std::vector<double> number = {};  ///< its value, if it is passed by value

  [[nodiscard]] std::int64_t count() const {
    return tensor.sizes[0] * tensor.sizes[1] * tensor.sizes[2] * tensor.sizes[3];
  }

  template <class Body>
  void for_each(const Body& body) const {
    const std::vector<std::int64_t>& n = tensor.sizes;
    for (std::int64_t i = 0; i < count(); ++i)
      body(Place{i / n[3] / n[2] / n[1], i / n[3] / n[2] % n[1], i / n[3] % n[2], i % n[3]});
  }

  /// The offset of a place in `whole`. A smaller dimension repeats each entry, as a key does for a group of heads.
  [[nodiscard]] std::int64_t offset(const Place& place, const Operand& whole) const {
    std::int64_t at = 0;
    for (std::size_t dim = 0; dim < 4; ++dim)
      at += place[dim] / (whole.tensor.sizes[dim] / tensor.sizes[dim]) * tensor.strides[dim];
    return at;
  }
};

struct Operation {
  cudnnBackendDescriptorType_t type;
  Operand result;
  std::vector<Operand> inputs;
  std::int64_t mode = 0;
  std::int64_t axis = 0;
};

/// A tensor's elements at their offsets.
using Values = std::vector<double>;

double apply(const Operation& operation, const Place& place, const std::array<double, 3>& in) {
  const auto [a, b, c] = in;
  switch (operation.mode) {
    case CUDNN_POINTWISE_IDENTITY:
      return a;
    case CUDNN_POINTWISE_ADD:
      return a + b;
    case CUDNN_POINTWISE_SUB:
      return a - b;
    case CUDNN_POINTWISE_MUL:
      return a * b;
    case CUDNN_POINTWISE_DIV:
      return a / b;
    case CUDNN_POINTWISE_EXP:
      return std::exp(a);
    case CUDNN_POINTWISE_LOG:
      return std::log(a);
    case CUDNN_POINTWISE_CMP_GE:
      return a >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return c != 0 ? a : b;
    case CUDNN_POINTWISE_GEN_INDEX:
      return static_cast<double>(place.at(operation.axis));
    default:
      stop("this pointwise operation is not modelled");
  }
}

Values multiply(const Operation& operation, const std::vector<Values>& in, cudaDataType_t half) {
  const Operand& result = operation.result;
  const DnnTensor& left = operation.inputs[0].tensor;
  const DnnTensor& right = operation.inputs[1].tensor;
  if (left.sizes[3] != right.sizes[2] || left.sizes[2] != result.tensor.sizes[2] ||
      right.sizes[3] != result.tensor.sizes[3])
    stop("a cuDNN product's sizes do not fit");
  std::vector<Values> factors = in;
  for (Values& values : factors) {
    for (double& value : values) value = rounded(value, half);  // tensor cores take nothing else
  }
  Values out(result.tensor.extent());
  result.for_each([&](const Place& place) {
    const auto start = [&](const DnnTensor& factor) {
      return place[0] * factor.strides[0] + place[1] / (result.tensor.sizes[1] / factor.sizes[1]) * factor.strides[1];
    };
    const double* const row = &factors[0][start(left) + place[2] * left.strides[2]];
    const double* const column = &factors[1][start(right) + place[3] * right.strides[3]];
    double sum = 0;
    for (std::int64_t k = 0; k < left.sizes[3]; ++k) sum += row[k * left.strides[3]] * column[k * right.strides[2]];
    out[result.offset(place, result)] = sum;
  });
  return out;
}

Values evaluate(const Operation& operation, const std::vector<Values>& in, cudaDataType_t half) {
  const Operand& result = operation.result;
  const Operand& first = operation.inputs[0];
  if (operation.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) return in[0];
  if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) return multiply(operation, in, half);
  if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    const bool adds = operation.mode == CUDNN_REDUCE_TENSOR_ADD;
    if (!adds && operation.mode != CUDNN_REDUCE_TENSOR_MAX) stop("this reduction is not modelled");
    Values out(result.tensor.extent(), adds ? 0 : -HUGE_VAL);
    first.for_each([&](const Place& place) {
      double& total = out[result.offset(place, first)];
      const double value = in[0][first.offset(place, first)];
      total = adds ? total + value : std::max(total, value);
    });
    return out;
  }
  Values out(result.tensor.extent());
  result.for_each([&](const Place& place) {
    std::array<double, 3> arguments{};
    for (std::size_t i = 0; i < in.size(); ++i) arguments.at(i) = in[i][operation.inputs[i].offset(place, result)];
    out[result.offset(place, result)] = apply(operation, place, arguments);
  });
  return out;
}

void run_operations(int device, const std::vector<Operation>& operations, cudaDataType_t half) {
  std::map<std::int64_t, Values> made;
  const auto open = [&](const Operand& operand) {
    open_range(device, operand.tensor.data, operand.tensor.extent() * element_bytes(floating_type(operand.type)),
               "a cuDNN tensor");
  };
  const auto load = [&](const Operand& operand) {
    if (operand.tensor.data == nullptr) return operand.number.empty() ? made.at(operand.id) : operand.number;
    open(operand);
    Values values(operand.tensor.extent());
    operand.for_each([&](const Place& place) {
      const std::int64_t at = operand.offset(place, operand);
      values[at] = read_element(operand.tensor.data, floating_type(operand.type), at);
    });
    return values;
  };
  for (const Operation& operation : operations) {
    std::vector<Values> in(operation.inputs.size());
    std::ranges::transform(operation.inputs, in.begin(), load);
    const Operand& result = operation.result;
    Values& out = made[result.id] = evaluate(operation, in, half);
    if (result.type == CUDNN_DATA_INT32 || result.type == CUDNN_DATA_BOOLEAN) continue;
    for (double& value : out) value = rounded(value, floating_type(result.type));
    if (result.tensor.data == nullptr) continue;
    open(result);
    result.for_each([&](const Place& place) {
      const std::int64_t at = result.offset(place, result);
      write_element(result.tensor.data, floating_type(result.type), at, out[at]);
    });
  }
}

Operand read_operand(const Record& tensor, const Record& pack) {
  const std::int64_t id = tensor.list(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0];
  const std::int64_t type = tensor.list(CUDNN_ATTR_TENSOR_DATA_TYPE)[0];
  if (tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS).size() != 4) stop("only graphs of four dimensions are modelled");
  if (tensor.numbers.contains(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
    return {{tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.list(CUDNN_ATTR_TENSOR_STRIDES), nullptr}, id, type};
  Operand operand{read_tensor(tensor, pack), id, type};
  if (!tensor.numbers.contains(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) return operand;
  const void* const number = std::exchange(operand.tensor.data, nullptr);
  if (is_device_address(number)) stop("a cuDNN tensor that is passed by value must be on the host");
  operand.number = {type == CUDNN_DATA_INT32 ? *static_cast<const std::int32_t*>(number)
                                             : read_element(number, floating_type(type), 0)};
  return operand;
}

Operation read_operation(const Record& record, const Record& pack) {
  const auto with = [&](Name result, std::initializer_list<Name> inputs) {
    Operation operation{record.type, read_operand(record.link(result), pack), {}};
    for (const Name input : inputs) {
      if (record.links.contains(input)) operation.inputs.push_back(read_operand(record.link(input), pack));
    }
    return operation;
  };
  if (record.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
    return with(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, {CUDNN_ATTR_OPERATION_RESHAPE_XDESC});
  if (record.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
    return with(CUDNN_ATTR_OPERATION_MATMUL_CDESC,
                {CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC});
  if (record.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    Operation operation = with(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, {CUDNN_ATTR_OPERATION_REDUCTION_XDESC});
    operation.mode = record.link(CUDNN_ATTR_OPERATION_REDUCTION_DESC).list(CUDNN_ATTR_REDUCTION_OPERATOR)[0];
    return operation;
  }
  Operation operation = with(CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
                             {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_TDESC});
  const Record& how = record.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  operation.mode = how.list(CUDNN_ATTR_POINTWISE_MODE)[0];
  if (operation.mode == CUDNN_POINTWISE_GEN_INDEX) operation.axis = how.list(CUDNN_ATTR_POINTWISE_AXIS)[0];
  return operation;
}

}  // namespace

DnnJob read_fusion(const Record& plan, const Record& graph, const Record& pack) {
  if (!plan.has_in(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ||
      !plan.has_in(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION))
    stop("this cuDNN engine is not a fused kernel for tensor cores");
  if (machine().capability < 80) stop("cuDNN has no fused attention before capability 8.0");
  ++counters().fused_attentions;
  std::vector<Operation> operations;
  std::set<std::int64_t> ids;
  std::size_t bytes = 0;
  cudaDataType_t half = CUDA_R_32F;
  const auto note = [&](const Operand& operand) {
    if (operand.tensor.data == nullptr || !ids.insert(operand.id).second) return;
    bytes += operand.count() * element_bytes(floating_type(operand.type));
    if (is_half(floating_type(operand.type))) half = floating_type(operand.type);
  };
  for (const std::shared_ptr<Record>& record : graph.operations) {
    const Operation& operation = operations.emplace_back(read_operation(*record, pack));
    note(operation.result);
    // Blocks add to a product in float memory atomically, though the engine has no note that says so.
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR && operation.result.tensor.data != nullptr &&
        operation.result.type == CUDNN_DATA_FLOAT)
      note_unrepeatable_run();
    std::ranges::for_each(operation.inputs, note);
  }
  return {[=](int device) { run_operations(device, operations, half); }, bytes};
}

}  // namespace emulator
