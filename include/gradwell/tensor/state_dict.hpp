#pragma once

#include <cstddef>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwell/tensor/tensor.hpp"

namespace gradwell {

/// Tensors by name, in the order they were added. It holds handles, so it shares their elements and does not copy them.
class StateDict {
 public:
  using Entry = std::pair<std::string, AnyTensor>;  ///< a name and its tensor

  StateDict() = default;
  /// Calls `set` for each `{name, tensor}`.
  StateDict(std::initializer_list<Entry> entries) {
    for (const auto& [name, tensor] : entries) set(name, tensor);
  }

  /// The number of entries.
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  /// Whether there are no entries.
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  /// An iterator to the first entry, in the order they were added.
  [[nodiscard]] std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  /// An iterator past the last entry.
  [[nodiscard]] std::vector<Entry>::const_iterator end() const { return entries_.end(); }
  /// Whether there is an entry with that name.
  [[nodiscard]] bool contains(std::string_view name) const { return positions_.contains(name); }

  /// The tensor with that name.
  /// @throws Error if there is none.
  [[nodiscard]] const AnyTensor& at(std::string_view name) const {
    const auto found = positions_.find(name);
    if (found != positions_.end()) return entries_[found->second].second;
    if (const auto reason = left_out_.find(name); reason != left_out_.end()) detail::fail({reason->second});
    detail::fail({"StateDict: there is no tensor named \"", name, "\""});
  }

  /// The tensor with that name, as a `Tensor<T>`. It does not convert.
  /// @throws Error if there is none, or if it holds another element type.
  template <class T>
  [[nodiscard]] Tensor<T> get(std::string_view name) const {
    const AnyTensor& tensor = at(name);
    if (tensor.dtype() != dtype_of<T>) {
      detail::fail({"StateDict: \"", name, "\" holds ", tensor.dtype(), ", not ", dtype_of<T>});
    }
    return tensor.as<T>();
  }

  /// Adds an entry at the end. If the name exists, replaces its tensor and keeps its position.
  /// @throws Error if the tensor is undefined.
  void set(const std::string& name, AnyTensor tensor) {
    if (!tensor.defined()) detail::fail({"StateDict: the tensor for \"", name, "\" is undefined"});
    const auto [place, is_new] = positions_.try_emplace(name, entries_.size());
    if (is_new) entries_.emplace_back(name, AnyTensor{});
    entries_[place->second].second = std::move(tensor);
    left_out_.erase(name);
  }

  /// The arrays in a loaded file that could not become tensors, such as strings: a map from name to reason.
  [[nodiscard]] const std::map<std::string, std::string, std::less<>>& left_out() const { return left_out_; }
  /// Lets a file reader record an array that it skipped. `at(name)` then throws an Error with `reason`.
  void leave_out(const std::string& name, const std::string& reason) { left_out_[name] = reason; }

  /// The entries whose names start with `prefix`, with the prefix removed.
  [[nodiscard]] StateDict under(std::string_view prefix) const {
    StateDict part;
    for (const auto& [name, tensor] : entries_) {
      if (name.starts_with(prefix)) part.set(name.substr(prefix.size()), tensor);
    }
    for (const auto& [name, reason] : left_out_) {
      if (name.starts_with(prefix)) part.leave_out(name.substr(prefix.size()), reason);
    }
    return part;
  }

  /// Removes the entry with that name. Returns false if there was none.
  bool erase(std::string_view name) {
    const auto found = positions_.find(name);
    if (found == positions_.end()) return false;
    const std::size_t position = found->second;
    positions_.erase(found);
    entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(position));
    for (auto& [other, place] : positions_) place -= place > position ? 1 : 0;
    return true;
  }

 private:
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> positions_;
  std::map<std::string, std::string, std::less<>> left_out_;
};

}  // namespace gradwell
