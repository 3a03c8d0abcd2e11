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

/// Named tensors, in the order they were added.
class StateDict {
 public:
  using Entry = std::pair<std::string, AnyTensor>;

  StateDict() = default;
  StateDict(std::initializer_list<Entry> entries) {
    for (const auto& [name, tensor] : entries) set(name, tensor);
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }
  [[nodiscard]] bool contains(std::string_view name) const { return positions_.contains(name); }

  [[nodiscard]] const AnyTensor& at(std::string_view name) const {
    const auto found = positions_.find(name);
    if (found != positions_.end()) return entries_[found->second].second;
    if (const auto reason = left_out_.find(name); reason != left_out_.end()) detail::fail({reason->second});
    detail::fail({"StateDict: there is no tensor named \"", name, "\""});
  }

  template <class T>
  [[nodiscard]] Tensor<T> get(std::string_view name) const {
    const AnyTensor& tensor = at(name);
    if (tensor.dtype() != dtype_of<T>) {
      detail::fail({"StateDict: \"", name, "\" holds ", tensor.dtype(), ", not ", dtype_of<T>});
    }
    return tensor.as<T>();
  }

  /// Adds an entry, or replaces the one of that name where it stands.
  void set(const std::string& name, AnyTensor tensor) {
    if (!tensor.defined()) detail::fail({"StateDict: the tensor for \"", name, "\" is undefined"});
    const auto [place, is_new] = positions_.try_emplace(name, entries_.size());
    if (is_new) entries_.emplace_back(name, AnyTensor{});
    entries_[place->second].second = std::move(tensor);
    left_out_.erase(name);
  }

  /// The arrays of a loaded file that no tensor holds, such as strings: each one's name, and the reason.
  [[nodiscard]] const std::map<std::string, std::string, std::less<>>& left_out() const { return left_out_; }
  /// For readers of files. `at(name)` then throws `reason`.
  void leave_out(const std::string& name, const std::string& reason) { left_out_[name] = reason; }

  /// The entries whose names start with `prefix`, without it.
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

  /// False if there was no such entry.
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
