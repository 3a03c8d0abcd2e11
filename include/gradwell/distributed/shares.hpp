// Computes each rank's share, or normalized weight, in a gradient average.
//
// The k-th backward pass of every rank belongs to the job's k-th global batch, so a pass under `no_sync` needs its
// share too. It scales its gradients by that share times the number of holders (the ranks whose accumulated gradients
// count), a factor of 1 for equal batches. The accumulated gradients are later averaged with equal weights.
#pragma once

#include <cstdint>
#include <optional>

#include "gradwell/distributed/handshake.hpp"
#include "gradwell/distributed/pass_weights.hpp"

namespace gradwell::detail::ranks {

/// What a rank is doing in a round.
enum class Role : std::uint8_t {
  backward,  ///< contributes a backward pass's gradients, and the accumulated ones
  local,     ///< under `no_sync`: keeps its gradients, and only learns its share
  holder,    ///< in `average_gradients`: contributes only the accumulated gradients
  joined,    ///< in `join`: has run out of data
};

/// What a rank tells the others in a round's handshake.
struct Stance {
  Role role;
  std::optional<Weight> weight;  ///< of the backward pass, or for `Role::holder` of the accumulated gradients
  bool holds = true;             ///< whether its accumulated gradients count

  [[nodiscard]] Handshake::Numbers numbers() const {
    const auto [value, alternative] = weight.value_or(Weight{-1});
    return {static_cast<double>(role), value, alternative, holds ? 1.0 : 0.0};
  }
  [[nodiscard]] bool is_pass() const { return role == Role::backward || role == Role::local; }
};

struct Shares {
  double fresh = 0;           ///< this rank's share for the current pass's gradients
  double held = 0;            ///< this rank's share for its accumulated gradients
  int holders = 0;            ///< the number of ranks whose accumulated gradients count
  int first_active = -1;      ///< the lowest rank that is not in `join`, or -1
  bool is_any_local = false;  ///< a rank is under `no_sync`, so the others must repeat the handshake
};

/// Every rank throws if the shares depend on which dimension holds the batch.
inline void check_weights_are_clear(const Handshake& handshake, int ranks) {
  std::optional<Weight> first;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [role, value, alternative, holds] = handshake.numbers_of(rank);
    if (value <= 0 && alternative <= 0) continue;
    if (!first) first = Weight{value, alternative};
    if (value * first->alternative == alternative * first->value) continue;
    fail({"DistributedDataParallel: the ranks' inputs start with the sizes [", first->value, ", ", first->alternative,
          "] and [", value, ", ", alternative, "], and the module has a layer that is not batch_first: ",
          "name the input's batch dimension with {.dim = 1} or {.dim = 0}, or call set_weight"});
  }
}

inline Shares find_shares(const Handshake& handshake, int ranks, const Stance& own) {
  check_weights_are_clear(handshake, ranks);
  Shares shares;
  double passes = 0;
  double held = 0;
  bool is_held_weighted = true;
  std::optional<Role> averaging;
  for (int rank = 0; rank < ranks; ++rank) {
    const auto [number, weight, alternative, holds] = handshake.numbers_of(rank);
    const Stance other{static_cast<Role>(number), Weight{weight}, holds != 0};
    (other.is_pass() ? passes : held) += std::max(weight, 0.0);
    shares.holders += other.holds ? 1 : 0;
    if (other.holds && (other.role != Role::holder || weight < 0)) is_held_weighted = false;
    if (other.role == Role::joined) continue;
    if (shares.first_active < 0) shares.first_active = rank;
    if (other.role == Role::local) {
      shares.is_any_local = true;
    } else if (std::exchange(averaging, other.role).value_or(other.role) != other.role) {
      fail({"DistributedDataParallel: some ranks are in backward, and others in average_gradients"});
    }
  }
  if (own.is_pass() && passes > 0) shares.fresh = own.weight->value / passes;
  if (own.holds) shares.held = is_held_weighted && held > 0 ? own.weight->value / held : 1.0 / shares.holders;
  return shares;
}

}  // namespace gradwell::detail::ranks
