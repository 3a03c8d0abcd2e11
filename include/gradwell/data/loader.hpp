#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>

#include "gradwell/core/philox.hpp"
#include "gradwell/data/dataset.hpp"
#include "gradwell/data/prefetch.hpp"

namespace gradwell::data {

struct DataLoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  std::optional<Device> device = {};       ///< where batches go; by default they stay where the data is
  std::optional<std::uint64_t> seed = {};  ///< of the shuffle; by default drawn when the loader is made
};

/// Each loop over a loader is one epoch, whose order depends only on the seed and the epoch's number.
/// The loader keeps a copy of the data set; pass `std::ref(dataset)` to lend it one.
template <class Dataset>
class DataLoader {
  using Source = std::remove_reference_t<std::unwrap_reference_t<Dataset>>;

 public:
  using Batch = decltype(detail::make_batch(std::declval<Source&>(), {}));

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Iterator(DataLoader& loader, detail::List<std::int64_t> order) : loader_(&loader), order_(std::move(order)) {}

    /// The batch is made on first use, and kept until the iterator moves on. For a GPU, the one after it is made too.
    Batch& operator*() const {
      if (batch_) return *batch_;
      const std::optional<Device> device = loader_->options_.device;
      Batch batch = next_.holds(first_) ? next_.take() : make(first_);
      if (device) detail::move_batch(batch, *device, detail::CopyOrder::in_turn);
      batch_ = std::move(batch);
      if (const std::size_t next = first_ + batch_size(); device && device->is_cuda() && next < order_.size()) {
        next_.start(next, *device, [&] { return make(next); });
      }
      return *batch_;
    }
    Batch* operator->() const { return &**this; }

    Iterator& operator++() {
      batch_.reset();
      first_ += batch_size();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return first_ >= order_.size(); }

   private:
    [[nodiscard]] std::size_t batch_size() const { return static_cast<std::size_t>(loader_->options_.batch_size); }
    [[nodiscard]] Batch make(std::size_t first) const {
      return detail::make_batch(loader_->dataset(),
                                {order_.data() + first, std::min(batch_size(), order_.size() - first)});
    }

    DataLoader* loader_;
    detail::List<std::int64_t> order_;
    std::size_t first_ = 0;
    mutable std::optional<Batch> batch_;
    mutable detail::Prefetch<Batch> next_;
  };

  explicit DataLoader(Dataset dataset, const DataLoaderOptions& options = {})
      : dataset_(std::move(dataset)), options_(options), seed_(options.seed.value_or(0)) {
    if (options.batch_size < 1) detail::fail({"DataLoader: batch_size must be 1 or more, but is ", options.batch_size});
    if (options.shuffle && !options.seed) {
      seed_ = static_cast<std::uint64_t>(randint(std::numeric_limits<std::int64_t>::max(), {}).item());
    }
  }

  Iterator begin() {
    const std::int64_t count = detail::count_elements("DataLoader", {dataset().size()});
    detail::List<std::int64_t> order(static_cast<std::size_t>(count));
    if (options_.shuffle) {
      detail::Philox{seed_, epoch_ + 1}.permutation(order.data(), count, 0);  // stream 0 is the generators'
    } else {
      std::iota(order.begin(), order.end(), std::int64_t{0});
    }
    if (options_.drop_last) order.resize(static_cast<std::size_t>(count - count % options_.batch_size));
    ++epoch_;
    return {*this, std::move(order)};
  }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  /// The number of batches in an epoch.
  [[nodiscard]] std::int64_t size() const {
    const auto count = static_cast<std::int64_t>(static_cast<const Source&>(dataset_).size());
    return count / options_.batch_size + (options_.drop_last || count % options_.batch_size == 0 ? 0 : 1);
  }

  /// Makes the next loop that epoch, counting from 0.
  void set_epoch(std::uint64_t epoch) { epoch_ = epoch; }
  Source& dataset() { return dataset_; }

 private:
  Dataset dataset_;
  DataLoaderOptions options_;
  std::uint64_t seed_;
  std::uint64_t epoch_ = 0;
};

}  // namespace gradwell::data
