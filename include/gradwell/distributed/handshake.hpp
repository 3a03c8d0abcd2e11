// Before any data moves, the ranks tell each other what they are about to do. Ranks that are out of step then get an
// error, where MPI and NCCL would hang or mix up their data.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "gradwell/base/stable_hash.hpp"
#include "gradwell/distributed/transfers.hpp"
#include "gradwell/ops/element_type.hpp"

namespace gradwell::detail::ranks {

inline AnyTensor host_bytes(std::int64_t count) {
  return allocate("distributed", element_type<std::uint8_t>(), {count}, host_backend());
}

class Handshake {
 public:
  /// Values that a rank sends along with its purpose. Unlike the purpose, they may differ between ranks.
  using Numbers = std::array<double, 4>;

  static constexpr const char* to_end = "the end of its program";

  Handshake(Group& group, const std::string& purpose, const Numbers& numbers = {})
      : group_(group), transfers_(group, purpose), cards_(host_bytes(std::int64_t{sizeof(Card)} * group.size())) {
    refuse_if_tracing("an exchange between ranks");
    stop_deferring();
    group.check();
    Card card{hash_of(purpose), numbers, {}};
    purpose.copy(card.purpose.data(), card.purpose.size() - 1);
    const AnyTensor own = host_bytes(sizeof(Card));
    std::memcpy(view_of(own).address(), &card, sizeof(Card));
    transfers_.all_gather(cards_, own);
  }

  bool have_all_come() { return transfers_.poll(); }

  /// Waits for all ranks. Every rank throws if their purposes differ.
  void wait() {
    transfers_.wait(/*may_nap=*/true);
    for (int rank = 1; rank < group_.size(); ++rank) {
      if (card_of(rank).hash != card_of(0).hash) fail_out_of_step(rank);
    }
  }

  [[nodiscard]] Numbers numbers_of(int rank) const { return card_of(rank).numbers; }

 private:
  struct Card {
    std::uint64_t hash;
    Numbers numbers;
    std::array<char, Transfers::block_bytes - sizeof(hash) - sizeof(numbers)> purpose;
  };
  static_assert(sizeof(Card) == Transfers::block_bytes);

  [[nodiscard]] Card card_of(int rank) const {
    Card card{};
    std::memcpy(&card, view_of(cards_).address() + static_cast<std::size_t>(rank) * sizeof(Card), sizeof(Card));
    return card;
  }

  [[noreturn]] void fail_out_of_step(int other) {
    const auto place_of = [&](int rank) {
      return join({"rank ", rank, " is at ", std::string(card_of(rank).purpose.data())});
    };
    const std::string message = join({"the ranks are out of step: ", place_of(0), ", but ", place_of(other)});
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (card_of(rank).hash == hash_of(to_end)) group_.give_up(message);
    }
    fail({"distributed: ", message});
  }

  Group& group_;
  Transfers transfers_;
  AnyTensor cards_;
};

/// A handshake that carries no numbers: waits for all ranks, and checks that they have the same purpose.
inline void meet(Group& group, const std::string& purpose) { Handshake(group, purpose).wait(); }

}  // namespace gradwell::detail::ranks
