// cuDNN's backend API. The real library checks every descriptor and makes every plan, for an H100 that it is told of.
// Only execution is emulated, from a record of what was set.
#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <string_view>

#include "emulator/calls.hpp"
#include "emulator/convolution.hpp"
#include "emulator/elements.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"

using namespace emulator;

namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Name = cudnnBackendAttributeName_t;

/// Loaded on first use, since most tests never need its hundreds of megabytes.
void* real_symbol(const char* name) {
  static void* const blas = dlopen(GRADWELL_CUDNN_BLAS, RTLD_NOW | RTLD_LOCAL);  // cuDNN then finds it by its soname
  static void* const library = blas != nullptr ? dlopen(GRADWELL_CUDNN_LIBRARY, RTLD_NOW | RTLD_LOCAL) : nullptr;
  void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) stop(std::string("the real cuDNN cannot be loaded: ") + dlerror());
  return symbol;
}

template <class Function>
auto real_call(const char* name) {
  return [name](auto... arguments) {
    const LeaksIgnored in_the_real_library;
    return reinterpret_cast<Function>(real_symbol(name))(arguments...);
  };
}

#define REAL(function) real_call<decltype(&function)>(#function)

Descriptor h100() {
  static const Descriptor device = [] {
    constexpr std::string_view json =
        R"({"deviceVer":900,"multiProcessorCount":132,"warpSize":32,"maxSharedMemoryPerBlock":49152,)"
        R"("maxSharedMemoryPerBlockOptin":232448,"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,)"
        R"("maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,"regsPerBlock":65536,)"
        R"("totalGlobalMem":85000000000,"smClockRateKHz":1980000,"l2CacheSize":52428800,)"
        R"("maxBlockSize":[1024,1024,64],"memClockRateKHz":2619000,"maxGridSize":[2147483647,65535,65535],)"
        R"("supportCoopLaunch":1,"pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,)"
        R"("deviceName":"H100"})";
    Descriptor made = nullptr;
    REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    REAL(cudnnBackendSetAttribute)
    (made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.size(), json.data());
    if (REAL(cudnnBackendFinalize)(made) != CUDNN_STATUS_SUCCESS) stop("this cuDNN cannot plan without a device");
    return made;
  }();
  return device;
}

struct Record {
  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<std::int64_t>> numbers = {};  ///< each value widened to 8 bytes
  std::map<Name, std::shared_ptr<Record>> links = {};
  bool is_final = false;
  bool is_destroyed = false;

  [[nodiscard]] const std::vector<std::int64_t>& list(Name name) const {
    if (!numbers.contains(name)) stop("cuDNN's attribute " + std::to_string(name) + " was never set");
    return numbers.at(name);
  }

  [[nodiscard]] const Record& link(Name name) const {
    if (!links.contains(name)) stop("cuDNN's attribute " + std::to_string(name) + " was never set");
    if (links.at(name)->is_destroyed) stop("a cuDNN descriptor was destroyed before the plan that was made from it");
    return *links.at(name);
  }
};

std::map<Descriptor, std::shared_ptr<Record>>& records() {
  static auto* const all = new std::map<Descriptor, std::shared_ptr<Record>>;
  return *all;
}

const std::shared_ptr<Record>& record_of(Descriptor descriptor) {
  if (!records().contains(descriptor)) stop("this is not a live cuDNN descriptor");
  return records().at(descriptor);
}

std::int64_t widened(cudnnBackendAttributeType_t type, const void* values, std::int64_t index) {
  if (type == CUDNN_TYPE_FLOAT) return std::bit_cast<std::int64_t>(double{static_cast<const float*>(values)[index]});
  const bool is_wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  const std::size_t bytes = is_wide ? 8 : 4;
  std::int64_t value = 0;
  std::memcpy(&value, static_cast<const char*>(values) + index * bytes, bytes);
  return value;
}

/// Records the number and the numerical notes of a plan's engine.
void note_engine(Record& plan, Descriptor config) {
  Descriptor engine = nullptr;
  std::int64_t count = 0;
  std::int64_t number = 0;
  std::array<cudnnBackendNumericalNote_t, 32> notes{};
  const auto get = REAL(cudnnBackendGetAttribute);
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  get(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine);
  get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &count, &number);
  get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), &count, notes.data());
  REAL(cudnnBackendDestroyDescriptor)(engine);
  plan.numbers[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] = {number};
  plan.numbers[CUDNN_ATTR_ENGINE_NUMERICAL_NOTE].assign(notes.begin(), notes.begin() + count);
}

/// Checks what the real planner does not look at.
Convolution read_convolution(const Record& plan, const Record& pack) {
  const Record& operation = plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)
                                .link(CUDNN_ATTR_OPERATIONGRAPH_OPS);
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

  const std::vector<std::int64_t>& notes = plan.list(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE);
  const auto is_noted = [&](std::int64_t note) { return std::count(notes.begin(), notes.end(), note) > 0; };
  if (is_noted(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) stop("this cuDNN engine does not repeat its bits");
  // The Winograd engine for the weight's gradient has no note. On a GPU it gives itself away by its rounding errors.
  const bool is_unnoted_winograd = !is_forward && !is_data && plan.list(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)[0] == 17;
  if (is_noted(CUDNN_NUMERICAL_NOTE_FFT) || is_noted(CUDNN_NUMERICAL_NOTE_WINOGRAD) || is_unnoted_winograd)
    stop("this cuDNN engine mixes neighbouring windows");
  const std::map<std::int64_t, cudaDataType_t> types{{CUDNN_DATA_FLOAT, CUDA_R_32F},
                                                     {CUDNN_DATA_DOUBLE, CUDA_R_64F},
                                                     {CUDNN_DATA_HALF, CUDA_R_16F},
                                                     {CUDNN_DATA_BFLOAT16, CUDA_R_16BF}};
  const cudaDataType_t type = types.at(operation.link(name(3)).list(CUDNN_ATTR_TENSOR_DATA_TYPE)[0]);
  if (type == CUDA_R_16BF && machine().capability < 80) stop("cuDNN has no bfloat16 engines before capability 8.0");
  if (is_half(types.at(window.list(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)[0])) ||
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

  std::vector<std::int64_t> ids = pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::array offsets{4, 3, 5};  // the weight is numbered first
  for (std::size_t i = 0; i < 3; ++i) {
    const Record& tensor = operation.link(name(offsets[i]));
    const auto id = std::find(ids.begin(), ids.end(), tensor.list(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]);
    if (id == ids.end()) stop("a cuDNN tensor's id is shared, or is not in the variant pack");
    *id = -1;
    const std::int64_t address = pack.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(id - ids.begin());
    if (address % tensor.list(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] != 0)
      stop("a cuDNN tensor lacks the alignment that was promised");
    result.tensors[i] = {tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.list(CUDNN_ATTR_TENSOR_STRIDES),
                         std::bit_cast<void*>(address)};
    if (std::ssize(result.tensors[i].sizes) != axes + 2 || std::ssize(result.tensors[i].strides) != axes + 2)
      stop("a cuDNN tensor does not have the convolution's number of axes");
  }
  return result;
}

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, Descriptor* descriptor) {
  const std::lock_guard lock(state_mutex());
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, descriptor);
  if (status == CUDNN_STATUS_SUCCESS) records()[*descriptor] = std::make_shared<Record>(Record{type});
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(Descriptor descriptor) {
  const std::lock_guard lock(state_mutex());
  record_of(descriptor)->is_destroyed = true;
  records().erase(descriptor);
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
                                       std::int64_t count, const void* values) {
  const std::lock_guard lock(state_mutex());
  Record& record = *record_of(descriptor);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const Descriptor other = *static_cast<const Descriptor*>(values);
    record.links[name] = record_of(other);
    if (name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) note_engine(record, other);
  } else {
    std::vector<std::int64_t>& numbers = record.numbers[name] = {};
    for (std::int64_t i = 0; i < count; ++i) numbers.push_back(widened(type, values, i));
  }
  return type == CUDNN_TYPE_HANDLE ? CUDNN_STATUS_SUCCESS
                                   : REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(Descriptor descriptor) {
  const std::lock_guard lock(state_mutex());
  Record& record = *record_of(descriptor);
  if (record.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) (void)record.list(CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
  if (record.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    const Descriptor device = h100();
    REAL(cudnnBackendSetAttribute)
    (descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
  }
  if (record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
      device_bytes_in_use(current_device()) + machine().planning_bytes > machine().memory_bytes)
    return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  const cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
  record.is_final = status == CUDNN_STATUS_SUCCESS;
  if (record.is_final && record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) ++counters().convolution_plans;
  return status;
}

cudnnStatus_t cudnnBackendGetAttribute(Descriptor descriptor, Name name, cudnnBackendAttributeType_t type,
                                       std::int64_t room, std::int64_t* count, void* values) {
  const std::lock_guard lock(state_mutex());
  const cudnnStatus_t status = REAL(cudnnBackendGetAttribute)(descriptor, name, type, room, count, values);
  for (std::int64_t i = 0; name == CUDNN_ATTR_ENGINEHEUR_RESULTS && i < std::min(room, *count); ++i) {
    record_of(static_cast<Descriptor*>(values)[i])->links = record_of(descriptor)->links;
  }
  return status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Descriptor plan, Descriptor pack) {
  EMULATED_CALL(CUDNN_STATUS_INTERNAL_ERROR);
  if (!record_of(plan)->is_final || !record_of(pack)->is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  if (machine().plans_to_refuse > 0) {
    --machine().plans_to_refuse;
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  cudaStream_t stream = nullptr;
  if (const cudnnStatus_t status = cudnnGetStream(handle, &stream); status != CUDNN_STATUS_SUCCESS) return status;
  require_stream(stream);
  const bool is_own_plan =
      std::bit_cast<cudnnHandle_t>(record_of(plan)->list(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)[0]) == handle;
  if (stream->device != current_device() || !is_own_plan) stop("a cuDNN handle was used with another device");
  std::int64_t bytes = 0;
  std::int64_t count = 0;
  REAL(cudnnBackendGetAttribute)(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &bytes);
  void* const workspace = std::bit_cast<void*>(record_of(pack)->list(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)[0]);
  if (reinterpret_cast<std::uintptr_t>(workspace) % 128 != 0) stop("cuDNN's workspace is misaligned");
  enqueue(stream, {[=, device = stream->device, convolution = read_convolution(*record_of(plan), *record_of(pack))] {
            if (bytes > 0) open_range(device, workspace, bytes, "cuDNN's workspace");
            if (bytes > 0) std::memset(workspace, 0xFF, std::min<std::int64_t>(bytes, 1 << 16));
            convolve(device, convolution);
          }});
  return CUDNN_STATUS_SUCCESS;
}
