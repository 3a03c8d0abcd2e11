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

/// The part of a checkpoint that holds every rank's random generators, under keys such as "1.cpu".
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

/// Saves one checkpoint for the whole job. All ranks call it, and rank 0 writes the file, with every rank's random
/// state. It needs <gradwell/io.hpp>.
/// @throws Error on all ranks if writing fails, or if they hold different gradients that no step has applied.
template <std::same_as<Checkpoint> Parts, class Path>
void save(const Parts& checkpoint, const Path& path) {
  using namespace detail::ranks;
  Group& group = group_for("save");
  synchronize();  // detect a failed GPU transfer before its results are saved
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

/// Loads a checkpoint on all ranks. Each reads `path` itself, so the file must be on every machine. Each rank gets its
/// own saved random state; one that the file lacks keeps its present state.
/// @throws Error on all ranks if any cannot load the file, or if they see different files.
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
    // A rank that is not in the file keeps its own generators. Otherwise it would draw rank 0's dropout masks.
    if (group.rank() > 0) detail::generators().load_state_dict(own.empty() ? before : own);
  });
}

}  // namespace distributed
}  // namespace gradwell
