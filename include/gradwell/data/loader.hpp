#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <type_traits>
#include <utility>

#include "gradwell/base/process.hpp"
#include "gradwell/data/collate.hpp"
#include "gradwell/data/prefetch.hpp"
#include "gradwell/data/sampler.hpp"
#include "gradwell/data/shard.hpp"
#include "gradwell/data/workers.hpp"
#include "gradwell/ops/random/philox.hpp"
#include "gradwell/ops/state.hpp"

namespace gradwell {
namespace data {

/// Options of `DataLoader`.
struct DataLoaderOptions {
  std::int64_t batch_size = 1;       ///< items in a batch
  bool shuffle = false;              ///< visits the items in a new random order in each epoch
  Sampler sampler = {};              ///< chooses each epoch's items; cannot be combined with `shuffle`
  std::int64_t num_workers = 0;      ///< threads that make batches in the background; at most one unless `get` is const
  bool drop_last = false;            ///< leaves out an epoch's last batch if it is incomplete
  std::int64_t prefetch_factor = 2;  ///< how many batches each worker makes in advance
  std::optional<Device> device = {};  ///< where batches are moved; by default they stay on the data's device
  /// Seeds the order of the items, and the random numbers that they draw. By default it is drawn from the CPU's
  /// generator when the loader is constructed.
  std::optional<std::uint64_t> seed = {};
  Shard shard = {};  ///< splits each batch between ranks; `batch_size` is then the size on each rank
};

}  // namespace data

namespace detail {

[[gnu::cold]] GRADWELL_FUNCTION void check_loader_options(const data::DataLoaderOptions& options) {
  const auto check = [](const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value < least) fail({"DataLoader: ", name, " must be ", least, " or more, but is ", value});
    if (value > most) fail({"DataLoader: ", name, " must be at most ", most, ", but is ", value});
  };
  check("batch_size", options.batch_size, 1, std::numeric_limits<std::int64_t>::max());
  check("num_workers", options.num_workers, 0, 1024);
  check("prefetch_factor", options.prefetch_factor, 1, 1024);
  check("shard.world_size", options.shard.world_size, 1, std::numeric_limits<int>::max());
  check("shard.rank", options.shard.rank, 0, options.shard.world_size - 1);
  if (options.shuffle && options.sampler.draw) fail({"DataLoader: a sampler sets the order itself: leave out shuffle"});
}

[[gnu::cold]] GRADWELL_FUNCTION List<std::int64_t> epoch_order(const data::DataLoaderOptions& options,
                                                               std::int64_t items, std::uint64_t epoch) {
  List<std::int64_t> order(
      static_cast<std::size_t>(count_elements("DataLoader", {options.sampler.draw ? options.sampler.size : items})));
  if (options.sampler.draw) {
    OwnRandomNumbers random;
    random.restart(*options.seed, epoch, 0);
    const std::vector<std::int64_t> drawn = options.sampler.draw();
    if (drawn.size() != order.size())
      fail({"DataLoader: the sampler gave ", drawn.size(), " indices, but its size is ", order.size()});
    for (std::size_t i = 0; i < order.size(); ++i) {
      order[i] = drawn[i];
      if (drawn[i] < 0 || drawn[i] >= items)
        fail({"DataLoader: the sampler's index ", drawn[i], " is out of range for ", items, " items"});
    }
  } else if (options.shuffle) {
    Philox{*options.seed, epoch + 1}.permutation(order.data(), items, 0);  // stream 0 belongs to the generators
  } else {
    std::iota(order.begin(), order.end(), std::int64_t{0});
  }
  return order;
}

}  // namespace detail

namespace data {

/// Iterates over a data set in batches. Each loop over the loader is one epoch.
/// The order of the items, and the random numbers that `get` draws on the CPU, depend only on the seed, the epoch's
/// number and the item's position in the epoch. The loader keeps a copy of the data set; pass `std::ref(dataset)` to
/// avoid the copy.
template <class Dataset, class Collate = detail::StackFields>
class DataLoader {
  using Source = std::remove_reference_t<std::unwrap_reference_t<Dataset>>;

 public:
  /// The type of a batch: what `collate_fn` returns, or by default the items with each field stacked along a new first
  /// dimension. Numbers are collated to tensors of bool, `int64_t` or float, and other values to vectors.
  using Batch = decltype(detail::make_batch(std::declval<Source&>(), {}, std::declval<const Collate&>(), {}));

 private:
  struct Position {
    std::uint64_t epoch;
    std::size_t batch;
  };

  /// The state of one epoch, shared by the copies of an iterator.
  struct Epoch final : detail::BatchSource {
    explicit Epoch(DataLoader& owner)
        : loader(owner),
          number(owner.epoch_),
          steps(owner.steps()),
          order(detail::epoch_order(owner.options_, static_cast<std::int64_t>(owner.dataset().size()), number)),
          batches(static_cast<std::size_t>(steps.count())) {
      // Workers share the data set, so a `get` that may change it gets only one.
      const std::int64_t wanted = owner.options_.num_workers;
      const auto threads =
          static_cast<std::size_t>(detail::has_const_get<Source> ? wanted : std::min<std::int64_t>(wanted, 1));
      if (threads > 0)
        workers = std::make_unique<detail::Workers>(*this, owner.first_batch_, batches, threads,
                                                    threads * static_cast<std::size_t>(owner.options_.prefetch_factor));
    }
    ~Epoch() override {
      abandon_inherited_workers();
      workers.reset();
    }

    /// The worker threads do not exist in a child of `fork`, so it makes the epoch's remaining batches itself.
    void abandon_inherited_workers() {
      if (process.is_inherited()) (void)workers.release();  // NOLINT(bugprone-unused-return-value)
    }

    [[nodiscard]] std::shared_ptr<void> make_erased(std::size_t batch) const override {
      const detail::cpu::Range part = steps.part(static_cast<std::int64_t>(batch));
      const auto first = static_cast<std::size_t>(part.begin);
      return detail::make_cached<Batch>(
          detail::make_batch(loader.dataset(), {order.data() + first, static_cast<std::size_t>(part.size())},
                             loader.collate_, {*loader.options_.seed, number, first}));
    }

    Batch take(std::size_t batch) {
      abandon_inherited_workers();
      std::shared_ptr<void> made = workers ? workers->take(batch) : nullptr;
      if (!made) made = make_erased(batch);
      return std::move(*static_cast<Batch*>(made.get()));
    }

    DataLoader& loader;
    std::uint64_t number;
    detail::EpochSteps steps;
    detail::List<std::int64_t> order;
    std::size_t batches;
    detail::ProcessMark process;
    std::unique_ptr<detail::Workers> workers;
  };

 public:
  /// A single-pass iterator over one epoch's batches. It must not outlive its loader.
  class Iterator {
   public:
    using value_type = Batch;                ///< what dereferencing gives
    using difference_type = std::ptrdiff_t;  ///< required of an iterator

    /// Starts the loader's next epoch without advancing its epoch counter. Use `DataLoader::begin` instead.
    explicit Iterator(DataLoader& loader) : epoch_(detail::make_cached<Epoch>(loader)), number_(loader.first_batch_) {}

    /// The current batch, which is made on first use and kept until the iterator advances. If the loader's `device` is
    /// a GPU, this also makes the next batch and starts its upload.
    /// @throws Error if the items' shapes differ, or inside a function compiled with `assume_static`. Exceptions from
    /// the data set
    ///     propagate.
    Batch& operator*() const {
      detail::refuse_if_tracing("taking a DataLoader's batch", "pass it to the compiled function");
      detail::run_deferred();  // or the list would hold every batch
      if (batch_) return *batch_;
      const std::optional<Device> device = epoch_->loader.options_.device;
      Batch batch = next_.holds(number_) ? next_.take() : epoch_->take(number_);
      if (device) detail::move_batch(batch, *device, detail::CopyOrder::in_turn);
      batch_ = std::move(batch);
      note_progress(number_ + 1);
      if (const std::size_t next = number_ + 1; device && device->is_cuda() && next < epoch_->batches) {
        next_.start(next, *device, [&] { return epoch_->take(next); });
      }
      return *batch_;
    }
    /// Accesses a member of the current batch.
    Batch* operator->() const { return &**this; }

    /// Advances to the next batch, and releases the current one.
    Iterator& operator++() {
      batch_.reset();
      note_progress(++number_);
      return *this;
    }
    void operator++(int) { ++*this; }

    /// Whether the epoch has ended.
    bool operator==(std::default_sentinel_t /*end*/) const { return number_ >= epoch_->batches; }

   private:
    friend class DataLoader;

    void note_progress(std::size_t batches_done) const {
      epoch_->loader.reached_ =
          number_ < epoch_->batches ? Position{epoch_->number, batches_done} : Position{epoch_->number + 1, 0};
    }

    std::shared_ptr<Epoch> epoch_;
    std::size_t number_;
    mutable std::optional<Batch> batch_;
    mutable detail::Prefetch<Batch> next_;
  };

  /// Creates a loader. No item is read until a loop starts.
  /// @param dataset  Any type with `size()`, and with `get(index)` or `operator[]`.
  /// @param collate_fn  Takes a `std::vector` of items, and returns the batch.
  /// @throws Error if an option is out of range, or if both `shuffle` and `sampler` are set.
  explicit DataLoader(Dataset dataset, DataLoaderOptions options = {}, Collate collate_fn = {})
      : dataset_(std::move(dataset)), options_(std::move(options)), collate_(std::move(collate_fn)) {
    detail::check_loader_options(options_);
    awaits_manual_seed_ = !options_.seed && !options_.shard.agree && !detail::generators().is_seeded;
    if (!options_.seed) draw_seed();
    if (const auto agree = options_.shard.agree)
      options_.seed = agree(*options_.seed, epoch_items(), options_.batch_size, options_.shuffle);
  }

  /// Starts the next epoch, or resumes the one that `load_state_dict` restored.
  /// @throws Error if the sampler's indices are invalid, if there are fewer items than ranks, or inside a function
  /// compiled with `assume_static`.
  Iterator begin() {
    detail::refuse_if_tracing("a loop over a DataLoader", "pass each batch to the compiled function");
    if (std::exchange(awaits_manual_seed_, false) && detail::generators().is_seeded) draw_seed();
    Iterator first(*this);
    first.note_progress(std::exchange(first_batch_, 0));
    ++epoch_;
    return first;
  }
  /// The sentinel that an iterator equals when its epoch has ended.
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  /// The number of batches in an epoch.
  [[nodiscard]] std::int64_t size() const { return steps().count(); }

  /// Sets the epoch that the next loop runs, counting from 0.
  /// After `load_state_dict`, passing the number of the interrupted epoch keeps the restored position within it.
  void set_epoch(std::uint64_t epoch) {
    if (std::exchange(epoch_, epoch) != epoch) first_batch_ = 0;
    reached_ = {epoch_, first_batch_};
  }

  /// The epoch that the next loop runs.
  [[nodiscard]] std::int64_t epoch() const { return static_cast<std::int64_t>(epoch_); }

  /// The seed, and the position that the last loop reached. A batch counts as done once the loop has received it.
  [[nodiscard]] StateDict state_dict() const {
    const auto number = [](auto value) { return tensor<std::int64_t>(static_cast<std::int64_t>(value)); };
    return {{"seed", number(*options_.seed)},
            {"epoch", number(reached_.epoch)},
            {"batch", number(reached_.batch)},
            {"batch_size", number(steps().step_items())},
            {"items", number(static_cast<const Source&>(dataset_).size())},
            {"shuffle", number(options_.shuffle)}};
  }

  /// Restores the seed and the position. The next loop resumes there, without making the earlier batches.
  /// @throws Error if `state` is not a loader's, or was saved with another `shuffle`, number of items, or batch size
  ///     summed over the ranks.
  void load_state_dict(const StateDict& state) {
    using namespace detail;
    const StateDict own = state_dict();
    StateFaults faults;
    faults.compare(own, state);
    faults.throw_if_any("loader");
    const auto read = [](const StateDict& from, const char* name) { return from.get<std::int64_t>(name).item(); };
    for (const char* name : {"batch_size", "items", "shuffle"}) {
      if (read(state, name) != read(own, name))
        fail({"load_state_dict: the saved loader had ", name, " = ", read(state, name), ", but this one has ",
              read(own, name), options_.shard.world_size > 1 ? ", over all its ranks" : ""});
    }
    const std::int64_t epoch = read(state, "epoch");
    const std::int64_t batch = read(state, "batch");
    if (epoch < 0 || batch < 0 || batch > size())
      fail({"load_state_dict: there is no batch ", batch, " of epoch ", epoch, " in a loader of ", size(), " batches"});
    options_.seed = static_cast<std::uint64_t>(read(state, "seed"));
    awaits_manual_seed_ = false;
    reached_ = {epoch_ = static_cast<std::uint64_t>(epoch), first_batch_ = static_cast<std::size_t>(batch)};
  }

  /// The data set that the loader reads.
  Source& dataset() { return dataset_; }

 private:
  void draw_seed() {
    options_.seed = static_cast<std::uint64_t>(randint(std::numeric_limits<std::int64_t>::max(), {}).item());
  }

  [[nodiscard]] std::int64_t epoch_items() const {
    return options_.sampler.draw ? options_.sampler.size
                                 : static_cast<std::int64_t>(static_cast<const Source&>(dataset_).size());
  }

  [[nodiscard]] detail::EpochSteps steps() const {
    return {epoch_items(), options_.batch_size, options_.drop_last, options_.shard};
  }

  Dataset dataset_;
  DataLoaderOptions options_;
  Collate collate_;
  std::uint64_t epoch_ = 0;  // where the next loop starts
  std::size_t first_batch_ = 0;
  bool awaits_manual_seed_ = false;  // constructed before `manual_seed`, so `begin` may have to draw the seed again
  Position reached_{0, 0};
};

}  // namespace data
}  // namespace gradwell
