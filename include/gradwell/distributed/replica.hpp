// One rank's copy of a data-parallel model, between its rounds of averaging.
#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "gradwell/base/pointer_index.hpp"
#include "gradwell/distributed/buckets.hpp"
#include "gradwell/distributed/pass_weights.hpp"
#include "gradwell/distributed/same_model.hpp"

namespace gradwell::detail::ranks {

class Replica {
 public:
  /// All live replicas, the oldest first.
  struct Registry {
    std::mutex mutex;
    std::vector<Replica*> replicas;
    int made = 0;
  };

  GRADWELL_SHARED static Registry& registry() {
    static auto* const instance = new Registry;
    return *instance;
  }

  /// All ranks construct theirs together, and receive rank 0's values.
  Replica(nn::Module& module, std::int64_t bucket_bytes, bool broadcasts_buffers)
      : module_(module), parameters_(module.parameters()), bucket_bytes_(bucket_bytes) {
    const char* op = "DistributedDataParallel";
    Group& group = group_for(op);
    std::vector<AnyTensor> tensors = module.buffers();
    follows_buffers_ = broadcasts_buffers && !tensors.empty();
    if (!broadcasts_buffers) tensors.clear();
    tensors.insert(tensors.end(), parameters_.begin(), parameters_.end());
    for (const AnyTensor& tensor : tensors) group.check_device(op, tensor.device());
    for (const AnyTensor& parameter : parameters_) index_.add(&core_of(parameter));
    check_not_wrapped();
    const std::string what = join({"making a ", op, " with buckets of ", bucket_bytes, " bytes",
                                   broadcasts_buffers ? "" : ", and no broadcast of buffers"});
    check_same_model(group, module, what);
    broadcast_all(group, tensors, 0, what);
    note_buffers(buffers());
    for (const AnyTensor& parameter : parameters_)
      ++core_of(parameter).hooks_added;  // invalidates plans compiled before the wrapping
    const std::lock_guard lock(registry().mutex);
    number_ = ++registry().made;
    registry().replicas.push_back(this);
  }

  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() {
    const std::lock_guard lock(registry().mutex);
    std::erase(registry().replicas, this);
  }

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] const std::vector<AnyTensor>& parameters() const { return parameters_; }
  [[nodiscard]] bool has(const TensorCore& leaf) const { return index_.contains(&leaf); }
  [[nodiscard]] std::size_t index_of(const TensorCore& leaf) const { return index_.find(&leaf); }

  const Buckets& buckets() {
    buckets_.update(parameters_, bucket_bytes_);
    return buckets_;
  }

  /// The buffers that are kept equal on all ranks. Empty if `broadcast_buffers` is off.
  [[nodiscard]] std::vector<AnyTensor> buffers() const {
    return follows_buffers_ ? module_.buffers() : std::vector<AnyTensor>{};
  }

  [[nodiscard]] bool has_changed(std::size_t index, const AnyTensor& buffer) const {
    const Storage& storage = *view_of(buffer).storage;
    return index >= buffer_states_.size() || buffer_states_[index].first.get() != &storage ||
           buffer_states_[index].second != storage.version() || storage.is_exposed();
  }

  void note_buffers(const std::vector<AnyTensor>& buffers) {
    buffer_states_.clear();
    for (const AnyTensor& buffer : buffers)
      buffer_states_.emplace_back(view_of(buffer).storage, view_of(buffer).storage->version());
  }

  /// False under `no_sync`. The read is traced, so a compiled function keeps a plan for each value.
  bool synchronizes() {
    note_flag(false);
    return synchronizes_;
  }
  void set_synchronizes(bool synchronizes) {
    note_flag(true);
    synchronizes_ = synchronizes;
  }

  /// Throws if the module's parameters have changed since wrapping: the ranks would diverge in an unregistered one.
  void check_parameters() const {
    const std::vector<AnyTensor> present = module_.parameters();
    const auto are_same = [](const AnyTensor& a, const AnyTensor& b) { return a.is_same(b); };
    if (!std::equal(present.begin(), present.end(), parameters_.begin(), parameters_.end(), are_same))
      fail({"DistributedDataParallel: parameters were added to the module, or replaced: wrap it after that"});
  }

  PassWeights weights;
  bool weighs_batches = true;
  bool has_local_passes = false;     ///< whether a pass has run under `no_sync` since the last average
  bool has_weighted_passes = false;  ///< whether any such pass has exchanged its weight

 private:
  void check_not_wrapped() const {
    const std::lock_guard lock(registry().mutex);
    for (const Replica* other : registry().replicas) {
      for (const AnyTensor& parameter : parameters_) {
        if (other->has(core_of(parameter)))
          fail({"DistributedDataParallel: another one has the same parameter, of shape ", parameter.shape(),
                ": wrap one module that holds both models"});
      }
    }
  }

  void note_flag(bool sets) {
    if (Tracer* recording = current_tracer) recording->note_training_flag(revision_, synchronizes_, sets);
  }

  nn::Module& module_;
  std::vector<AnyTensor> parameters_;
  PointerIndex index_;
  std::int64_t bucket_bytes_;
  Buckets buckets_;
  bool follows_buffers_ = false;
  std::vector<std::pair<Ref<Storage>, std::uint64_t>> buffer_states_;
  int number_ = 0;
  bool synchronizes_ = true;
  Revision revision_;
};

}  // namespace gradwell::detail::ranks
