// A policy network and a value network, which learn tic-tac-toe from perfect play.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <gradwell/io.hpp>
#include <map>
#include <vector>

namespace examples::tic_tac_toe {

namespace gw = gradwell;

/// Row by row: 1 for the player to move, -1 for the other, and 0 for a free cell.
using Board = std::array<float, 9>;

struct Verdict {
  float value = -1;  ///< 1 if the player to move can force a win, and 0 for a draw
  Board policy{};    ///< equal shares for the best moves
};

inline bool is_lost(const Board& board) {
  constexpr std::array<std::array<int, 2>, 8> lines{{{0, 1}, {3, 1}, {6, 1}, {0, 3}, {1, 3}, {2, 3}, {0, 4}, {2, 2}}};
  return std::any_of(lines.begin(), lines.end(), [&](const auto& line) {
    const auto [first, step] = line;
    return board[first] + board[first + step] + board[first + 2 * step] == -3;
  });
}

/// Gives the board's value, and notes each unfinished game that can follow from it.
inline float solve(const Board& board, std::map<Board, Verdict>& known) {
  if (is_lost(board)) return -1;
  if (std::count(board.begin(), board.end(), 0) == 0) return 0;
  if (const auto found = known.find(board); found != known.end()) return found->second.value;
  Verdict verdict;
  for (std::size_t cell = 0; cell < board.size(); ++cell) {
    if (board[cell] != 0) continue;
    Board next{};
    std::transform(board.begin(), board.end(), next.begin(), [](float mark) { return -mark; });
    next[cell] = -1;
    const float value = -solve(next, known);
    if (value > verdict.value) verdict = {value};
    if (value == verdict.value) verdict.policy[cell] = 1;
  }
  const auto moves = static_cast<float>(std::count(verdict.policy.begin(), verdict.policy.end(), 1));
  for (float& share : verdict.policy) share /= moves;
  return (known[board] = verdict).value;
}

template <class Loss>
gw::StateDict learn(const std::vector<float>& boards, const std::vector<float>& answers, std::int64_t outputs,
                    const Loss& loss) {
  constexpr std::int64_t epochs = 100;
  const std::int64_t count = std::ssize(boards) / 9;
  gw::nn::MLP network({9, 128, 64, outputs});
  gw::data::DataLoader loader(
      gw::data::TensorDataset{gw::tensor(boards, {count, 9}), gw::tensor(answers, {count, outputs})},
      {.batch_size = 128, .shuffle = true});
  gw::optim::Adam optimizer(network.parameters());
  gw::optim::OneCycleLR schedule(optimizer, 0.01, {.epochs = epochs, .steps_per_epoch = loader.size()});
  while (loader.epoch() < epochs) {
    for (const auto& [inputs, targets] : loader) {
      optimizer.zero_grad();
      loss(network(inputs), targets).backward();
      optimizer.step();
      schedule.step();
    }
  }
  return network.state_dict();
}

inline void train_and_save(const std::filesystem::path& policy_file, const std::filesystem::path& value_file) {
  std::map<Board, Verdict> known;
  solve({}, known);
  std::vector<float> boards;
  std::vector<float> policies;
  std::vector<float> values;
  for (const auto& [board, verdict] : known) {
    boards.insert(boards.end(), board.begin(), board.end());
    policies.insert(policies.end(), verdict.policy.begin(), verdict.policy.end());
    values.push_back(verdict.value);
  }
  const std::string input = "Takes a tic-tac-toe board: 1 for the player to move, -1 for the other, 0 if free. Gives ";
  gw::save(policy_file,
           learn(boards, policies, 9,
                 [](const auto& logits, const auto& shares) { return gw::cross_entropy(logits, shares); }),
           {.metadata = {
                {"activation", "relu"}, {"output", "softmax"}, {"description", input + "each move's probability."}}});
  gw::save(
      value_file,
      learn(boards, values, 1, [](const auto& sums, const auto& value) { return gw::mse_loss(gw::tanh(sums), value); }),
      {.metadata = {{"activation", "relu"},
                    {"output", "tanh"},
                    {"description", input + "1 for a win, 0 for a draw and -1 for a loss."}}});
}

}  // namespace examples::tic_tac_toe
