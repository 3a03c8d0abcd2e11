// One checkpoint for all the ranks of a job.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

#include "gradwell/distributed/collectives.hpp"
#include "gradwell/ops/random/random.hpp"

namespace gradwell {

class Checkpoint;

namespace detail::ranks {

/// The part of a checkpoint with every rank's generators, named as "1.cpu".
inline constexpr const char* generators_part = "random_of_rank";

inline StateDict gather_generators(Group& group) {
  const std::string what = "saving a checkpoint";
  std::string names;
  std::vector<std::int64_t> words;
  for (const auto& [name, generator] : generators().state_dict()) {
    names += name + " ";
    for (const std::int64_t word : generator.as<std::int64_t>().to_vector()) words.push_back(word);
  }
  const std::vector<std::string> all_names = gather_text(group, names, what);
  const std::vector<AnyTensor> all_words = gather_all(group, tensor(words, {std::ssize(words) / 2, 2}), what);
  StateDict state;
  for (std::size_t rank = 0; rank < all_names.size(); ++rank) {
    const std::string& list = all_names[rank];
    std::int64_t row = 0;
    for (std::size_t start = 0, end = 0; (end = list.find(' ', start)) != std::string::npos; start = end + 1)
      state.set(join({rank, ".", list.substr(start, end - start)}), all_words[rank].as<std::int64_t>()[row++]);
  }
  return state;
}

}  // namespace detail::ranks

namespace distributed {

/// Rank 0 writes the file, with every rank's random state. If that fails, all ranks throw. It needs <gradwell/io.hpp>.
template <std::same_as<Checkpoint> Parts, class Path>
void save(const Parts& checkpoint, const Path& path) {
  using namespace detail::ranks;
  Group& group = group_for("save");
  synchronize();  // so that a transfer that has failed on a GPU is known before its results are saved
  std::string checksum;
  succeed_together(group, "saving a checkpoint", [&] { checksum = Parts::File::gradient_checksum(checkpoint); });
  const std::vector<std::string> checksums = gather_text(group, checksum, "saving a checkpoint");
  for (std::size_t rank = 1; rank < checksums.size(); ++rank) {
    if (checksums[rank] != checksums[0])
      detail::fail({"saving a checkpoint failed: ranks 0 and ", rank, " hold different gradients that no step has ",
                    "applied, and it holds only one set: save after a step, or after zero_grad"});
  }
  StateDict generators = gather_generators(group);
  succeed_together(group, "saving a checkpoint", [&] {
    if (group.rank() != 0) return;
    Parts whole = checkpoint;
    whole.add({generators_part, generators});
    whole.save(path);
  });
}

/// Every rank reads the file. If any cannot, or finds another file there, all throw.
template <std::same_as<Checkpoint> Parts, class Path>
void load(const Parts& checkpoint, const Path& path) {
  using namespace detail::ranks;
  Group& group = group_for("load");
  const std::string what = "loading a checkpoint";
  std::string checksum;
  succeed_together(group, what, [&] { checksum = Parts::File::checksum(path); });
  const std::vector<std::string> checksums = gather_text(group, checksum, what);
  for (std::size_t rank = 1; rank < checksums.size(); ++rank) {
    if (checksums[rank] != checksums[0]) detail::fail({what, " failed: ranks 0 and ", rank, " see different files"});
  }
  succeed_together(group, what, [&] {
    StateDict before;
    for (const auto& [name, generator] : detail::generators().state_dict()) before.set(name, generator.clone());
    StateDict generators;
    Parts whole = checkpoint;
    whole.add({generators_part, generators});
    whole.load(path);
    const StateDict own = generators.under(detail::join({group.rank(), "."}));
    // A rank that the file does not know keeps its own, or its dropout masks would be rank 0's.
    if (group.rank() > 0) detail::generators().load_state_dict(own.empty() ? before : own);
  });
}

}  // namespace distributed
}  // namespace gradwell
