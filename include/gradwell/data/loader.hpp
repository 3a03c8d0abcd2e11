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

struct DataLoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  Sampler sampler = {};
  std::int64_t num_workers = 0;  ///< threads that make batches in the background; at most one unless `get` is const
  bool drop_last = false;
  std::int64_t prefetch_factor = 2;        ///< batches ahead, for each worker
  std::optional<Device> device = {};       ///< where batches go; by default they stay where the data is
  std::optional<std::uint64_t> seed = {};  ///< of the order and the items; by default drawn when the loader is made
  Shard shard = {};                        ///< `batch_size` is then each rank's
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
    Philox{*options.seed, epoch + 1}.permutation(order.data(), items, 0);  // stream 0 is the generators'
  } else {
    std::iota(order.begin(), order.end(), std::int64_t{0});
  }
  return order;
}

}  // namespace detail

namespace data {

/// Each loop over a loader is one epoch. Its order, and the random numbers that `get` draws on the CPU, depend only on
/// the seed, the epoch's number and the item's turn. The loader keeps a copy of the data set; pass `std::ref(dataset)`
/// to lend it one.
template <class Dataset, class Collate = detail::StackFields>
class DataLoader {
  using Source = std::remove_reference_t<std::unwrap_reference_t<Dataset>>;

 public:
  using Batch = decltype(detail::make_batch(std::declval<Source&>(), {}, std::declval<const Collate&>(), {}));

 private:
  struct Position {
    std::uint64_t epoch;
    std::size_t batch;
  };

  /// What the copies of an iterator share.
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

    /// A child of `fork` makes the rest of the epoch's batches itself.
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
  /// It must not outlive its loader.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(DataLoader& loader) : epoch_(detail::make_cached<Epoch>(loader)), number_(loader.first_batch_) {}

    /// The batch is made on first use, and kept until the iterator moves on. For a GPU, the one after it is made too.
    Batch& operator*() const {
      detail::refuse_if_tracing("taking a DataLoader's batch", "pass it to the compiled function");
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
    Batch* operator->() const { return &**this; }

    Iterator& operator++() {
      batch_.reset();
      note_progress(++number_);
      return *this;
    }
    void operator++(int) { ++*this; }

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

  /// `collate_fn` takes a vector of items, and returns the batch.
  explicit DataLoader(Dataset dataset, DataLoaderOptions options = {}, Collate collate_fn = {})
      : dataset_(std::move(dataset)), options_(std::move(options)), collate_(std::move(collate_fn)) {
    detail::check_loader_options(options_);
    awaits_manual_seed_ = !options_.seed && !options_.shard.agree && !detail::generators().is_seeded;
    if (!options_.seed) draw_seed();
    if (const auto agree = options_.shard.agree)
      options_.seed = agree(*options_.seed, epoch_items(), options_.batch_size, options_.shuffle);
  }

  Iterator begin() {
    detail::refuse_if_tracing("a loop over a DataLoader", "pass each batch to the compiled function");
    if (std::exchange(awaits_manual_seed_, false) && detail::generators().is_seeded) draw_seed();
    Iterator first(*this);
    first.note_progress(std::exchange(first_batch_, 0));
    ++epoch_;
    return first;
  }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  /// The number of batches in an epoch.
  [[nodiscard]] std::int64_t size() const { return steps().count(); }

  /// Makes the next loop that epoch, counting from 0.
  /// After `load_state_dict`, naming the epoch that was under way keeps its position.
  void set_epoch(std::uint64_t epoch) {
    if (std::exchange(epoch_, epoch) != epoch) first_batch_ = 0;
    reached_ = {epoch_, first_batch_};
  }

  /// The epoch that the next loop runs.
  [[nodiscard]] std::int64_t epoch() const { return static_cast<std::int64_t>(epoch_); }

  /// The seed, and how far the last loop got. A batch that it was handed counts as done.
  [[nodiscard]] StateDict state_dict() const {
    const auto number = [](auto value) { return tensor<std::int64_t>(static_cast<std::int64_t>(value)); };
    return {{"seed", number(*options_.seed)},
            {"epoch", number(reached_.epoch)},
            {"batch", number(reached_.batch)},
            {"batch_size", number(steps().step_items())},
            {"items", number(static_cast<const Source&>(dataset_).size())},
            {"shuffle", number(options_.shuffle)}};
  }

  /// The next loop goes on from there, without making the batches before it.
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
  bool awaits_manual_seed_ = false;  // it was made first, and the run must still repeat
  Position reached_{0, 0};
};

}  // namespace data
}  // namespace gradwell
