// Finds out whether a model may take its batch along dimension 1.
#pragma once

#include <algorithm>

#include "gradwell/nn/attention.hpp"
#include "gradwell/nn/recurrent.hpp"

namespace gradwell::detail::ranks {

template <class T>
bool is_sequence_first(const nn::Module& layer) {
  if (const auto* lstm = dynamic_cast<const nn::LSTM<T>*>(&layer)) return !lstm->options.batch_first;
  if (const auto* gru = dynamic_cast<const nn::GRU<T>*>(&layer)) return !gru->options.batch_first;
  if (const auto* rnn = dynamic_cast<const nn::RNN<T>*>(&layer)) return !rnn->options.batch_first;
  const auto* attention = dynamic_cast<const nn::MultiheadAttention<T>*>(&layer);
  return attention != nullptr && !attention->batch_first;
}

/// Whether it is, or holds, a layer that takes [length, batch, features].
inline bool has_sequence_first_layer(const nn::Module& module) {
  if (is_sequence_first<float>(module) || is_sequence_first<double>(module) || is_sequence_first<bfloat16>(module) ||
      is_sequence_first<float16>(module))
    return true;
  const auto children = module.named_children();
  return std::any_of(children.begin(), children.end(),
                     [](const auto& child) { return has_sequence_first_layer(*child.second); });
}

}  // namespace gradwell::detail::ranks
