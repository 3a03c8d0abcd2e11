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
#include "emulator/cudnn_record.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"

using namespace emulator;

namespace {

using Descriptor = cudnnBackendDescriptor_t;

/// Loaded on first use, since most tests never need its hundreds of megabytes.
void* real_symbol(const char* name) {
  static void* const library = [] {
    void* last = nullptr;
    // cuDNN then finds the first three by their sonames.
    for (const char* path :
         {GRADWELL_CUDNN_BLAS, GRADWELL_CUDNN_DRIVER, GRADWELL_NVRTC_LIBRARY, GRADWELL_CUDNN_LIBRARY}) {
      last = dlopen(path, RTLD_NOW | RTLD_LOCAL);
      if (last == nullptr) break;
    }
    return last;
  }();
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
  const std::size_t bytes = is_wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
  std::int64_t value = 0;
  std::memcpy(&value, static_cast<const char*>(values) + index * bytes, bytes);
  return value;
}

/// Records the number and the notes of a plan's engine.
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
  plan.numbers[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] = {number};
  plan.numbers[CUDNN_ATTR_ENGINE_NUMERICAL_NOTE].assign(notes.begin(), notes.begin() + count);
  std::array<cudnnBackendBehaviorNote_t, 32> habits{};
  get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, habits.size(), &count, habits.data());
  plan.numbers[CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE].assign(habits.begin(), habits.begin() + count);
  REAL(cudnnBackendDestroyDescriptor)(engine);
}

DnnJob read_job(const Record& plan, const Record& pack) {
  if (plan.has_in(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)) note_unrepeatable_run();
  const Record& graph = plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  return graph.operations.size() > 1 ? read_fusion(plan, graph, pack)
                                     : read_convolution(plan, graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS), pack);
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
    for (std::int64_t i = 0; name == CUDNN_ATTR_OPERATIONGRAPH_OPS && i < count; ++i)
      record.operations.push_back(record_of(static_cast<const Descriptor*>(values)[i]));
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
    return machine().hides_lack_of_memory ? CUDNN_STATUS_EXECUTION_FAILED_CUDART
                                          : CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  const cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
  record.is_final = status == CUDNN_STATUS_SUCCESS;
  if (record.is_final && record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) ++counters().cudnn_plans;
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
  const DnnJob job = read_job(*record_of(plan), *record_of(pack));
  note_work({.bytes = job.bytes + static_cast<std::size_t>(bytes)});
  enqueue(stream, {[=, device = stream->device] {
            if (bytes > 0) open_range(device, workspace, bytes, "cuDNN's workspace");
            if (bytes > 0) std::memset(workspace, 0xFF, std::min<std::int64_t>(bytes, 1 << 16));
            job.run(device);
          }});
  return CUDNN_STATUS_SUCCESS;
}
