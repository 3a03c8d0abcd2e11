// Reads a convolution from cuDNN's descriptors.
#include "emulator/cudnn_record.hpp"
#include "emulator/elements.hpp"

namespace emulator {

DnnJob read_convolution(const Record& plan, const Record& operation, const Record& pack) {
  // Each pass numbers its attributes alike, from its alpha on: alpha, beta, the convolution, and three tensors.
  const bool is_forward = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
  const bool is_data = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
  const Name alpha = is_forward ? CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
                     : is_data  ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA
                                : CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA;
  const auto name = [alpha](int offset) { return static_cast<Name>(alpha + offset); };
  if (std::bit_cast<double>(operation.list(name(0))[0]) != 1 || operation.list(name(1))[0] != 0)
    stop("only an alpha of 1 and a beta of 0 are modelled");
  const Record& window = operation.link(name(2));
  if (window.list(CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] != CUDNN_CROSS_CORRELATION)
    stop("cuDNN was asked to flip the kernel");

  const auto is_noted = [&](std::int64_t note) { return plan.has_in(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, note); };
  // The Winograd engine for the weight's gradient has no note. On a GPU it gives itself away by its rounding errors.
  const bool is_unnoted_winograd = !is_forward && !is_data && plan.list(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)[0] == 17;
  if (is_noted(CUDNN_NUMERICAL_NOTE_FFT) || is_noted(CUDNN_NUMERICAL_NOTE_WINOGRAD) || is_unnoted_winograd)
    stop("this cuDNN engine mixes neighbouring windows");
  const cudaDataType_t type = floating_type(operation.link(name(3)).list(CUDNN_ATTR_TENSOR_DATA_TYPE)[0]);
  if (type == CUDA_R_16BF && machine().capability < 80) stop("cuDNN has no bfloat16 engines before capability 8.0");
  if (is_half(floating_type(window.list(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)[0])) ||
      (is_half(type) && is_noted(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)))
    stop("this cuDNN engine keeps sums in a half type");
  Convolution result{{},
                     is_forward ? 2U
                     : is_data  ? 0U
                                : 1U,
                     window.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                     window.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                     window.list(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                     type,
                     is_noted(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) || is_noted(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)};

  const std::int64_t axes = window.list(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)[0];
  for (const auto* list : {&result.padding, &result.stride, &result.dilation}) {
    if ((axes != 2 && axes != 3) || std::ssize(*list) != axes) stop("a cuDNN convolution needs 2 or 3 of each setting");
  }
  if (window.list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) != result.padding) stop("only even padding is modelled");

  const std::array offsets{4, 3, 5};  // the weight is numbered first
  std::size_t bytes = 0;
  bool has_planes = false;
  for (std::size_t i = 0; i < 3; ++i) {
    const DnnTensor& tensor = result.tensors[i] = read_tensor(operation.link(name(offsets[i])), pack);
    if (std::ssize(tensor.sizes) != axes + 2 || std::ssize(tensor.strides) != axes + 2)
      stop("a cuDNN tensor does not have the convolution's number of axes");
    bytes += tensor.extent() * element_bytes(type);
    has_planes = has_planes || (tensor.sizes[1] > 1 && tensor.strides[1] != 1);
  }
  if (has_planes && is_noted(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) ++counters().convolutions_in_planes;
  if (plan.has_in(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION))
    ++counters().compiled_convolutions;
  return {[result](int device) { convolve(device, result); }, bytes};
}

}  // namespace emulator
