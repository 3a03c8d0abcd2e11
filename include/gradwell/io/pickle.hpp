// Reads a Python pickle as plain data. Nothing is imported or called: a global is only a name, which must be one that
// a state dict needs, and a call is only a record of its name and arguments.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "gradwell/base/text.hpp"
#include "gradwell/io/byte_fields.hpp"

namespace gradwell::detail {

struct Pickled {
  enum Kind : std::uint8_t { other, integer, text, global, list, dict, call, persistent };

  Kind kind = other;  ///< None, a float and a huge integer are `other`. A tuple or a set is a `list`.
  std::int64_t number = 0;
  std::string_view name = {};        ///< the text, or the global that it is or calls
  std::vector<Pickled*> items = {};  ///< a dict's keys and values alternate
};

GRADWELL_LAZY class Unpickler {
 public:
  static constexpr std::size_t max_opcodes = 20'000'000;
  static constexpr std::size_t max_objects = 5'000'000;

  /// `is_allowed` takes a global's "module.name". `name` and the bytes must outlive the results, and so must this.
  Unpickler(const std::string& name, std::string_view bytes, bool (*is_allowed)(std::string_view))
      : name_(name), input_(name, bytes, "its pickle"), is_allowed_(is_allowed) {}

  /// The next pickle.
  const Pickled& read() {
    stack_.clear();
    marks_.clear();
    memo_.clear();
    persistent_ids_.clear();
    for (auto code = next_code(); code != '.'; code = next_code()) {
      if (!push_atom(code) && !build(code) && !rearrange(code))
        fail({name_, ": its pickle has the opcode ", code, ", which no state dict needs in protocols 2 to 5"});
    }
    return *pop();
  }

  /// Of the last pickle: the keys of the objects that are stored outside it.
  [[nodiscard]] const std::vector<const Pickled*>& persistent_ids() const { return persistent_ids_; }

  ByteReader& rest() { return input_; }

 private:
  std::uint64_t next_code() {
    if (++opcodes_ > max_opcodes || std::max(objects_.size(), memo_.size()) > max_objects)
      fail({name_, ": its pickle has more than the limit of ", max_opcodes, " opcodes or ", max_objects, " objects"});
    return input_.number(1);
  }

  [[noreturn]] void fail_corrupt() const { fail({name_, ": the file is corrupt: its pickle is malformed"}); }

  bool push(Pickled object) {
    stack_.push_back(&objects_.emplace_back(std::move(object)));
    return true;
  }
  [[nodiscard]] Pickled* top() const {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) fail_corrupt();
    return stack_.back();
  }
  Pickled* pop() {
    Pickled* const object = top();
    stack_.pop_back();
    return object;
  }
  std::vector<Pickled*> pop(std::size_t count) {
    std::vector<Pickled*> objects(count);
    for (std::size_t i = count; i-- > 0;) objects[i] = pop();
    return objects;
  }
  std::vector<Pickled*> pop_to_mark() {
    if (marks_.empty()) fail_corrupt();
    std::vector<Pickled*> objects = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return objects;
  }

  bool push_signed(std::uint64_t bytes) {
    if (bytes == 0 || bytes > 8) return input_.take(bytes), push({bytes == 0 ? Pickled::integer : Pickled::other});
    const std::uint64_t unused = 64 - 8 * bytes;
    return push({Pickled::integer, static_cast<std::int64_t>(input_.number(bytes) << unused) >> unused});
  }
  bool push_text(std::size_t length_bytes) {
    return push({Pickled::text, 0, input_.take(input_.number(length_bytes))});
  }

  bool push_atom(std::uint64_t code) {
    switch (code) {
      case 'N':
        return push({});
      case 'G':
        return input_.take(8), push({});
      case 0x88:
      case 0x89:
        return push({Pickled::integer, code == 0x88 ? 1 : 0});
      case 'K':
      case 'M':
        return push({Pickled::integer, static_cast<std::int64_t>(input_.number(code == 'K' ? 1 : 2))});
      case 'J':
        return push_signed(4);
      case 0x8A:
      case 0x8B:
        return push_signed(input_.number(code == 0x8A ? 1 : 4));
      case 'U':
      case 'C':
      case 0x8C:
        return push_text(1);
      case 'T':
      case 'B':
      case 'X':
        return push_text(4);
      case 0x8D:
      case 0x8E:
      case 0x96:
        return push_text(8);
      default:
        return false;
    }
  }

  std::string_view take_line() {
    const std::string_view line = input_.take(std::min(input_.rest().find('\n'), input_.rest().size()));
    return input_.take(1), line;
  }

  bool push_global(std::string_view module, std::string_view name) {
    const std::string whole = join({module.substr(0, 200), ".", name.substr(0, 200)});
    if (!is_allowed_(whole)) {
      fail({name_, ": it needs Python's ", excerpt(whole),
            ", which is never run: save only dense, unquantized tensors, ",
            "numbers and strings, as in torch.save(model.state_dict(), path)"});
    }
    return push({Pickled::global, 0, *globals_.insert(whole).first});
  }

  bool extend(const std::vector<Pickled*>& items, Pickled::Kind kind) {
    if (top()->kind != kind || (kind == Pickled::dict && items.size() % 2 != 0)) fail_corrupt();
    top()->items.insert(top()->items.end(), items.begin(), items.end());
    return true;
  }

  /// Of a global, on the two topmost objects.
  bool push_call() {
    const std::vector<Pickled*> parts = pop(2);
    if (parts[0]->kind != Pickled::global || parts[1]->kind != Pickled::list || parts[1]->items.size() > 8)
      fail_corrupt();
    if (!parts[0]->name.starts_with("collections.")) return push({Pickled::call, 0, parts[0]->name, parts[1]->items});
    // Python 2 gives an OrderedDict its pairs as an argument, and a Counter gets a dict.
    const Pickled& given = parts[1]->items.empty() ? *parts[1] : *parts[1]->items[0];
    opcodes_ += given.items.size();
    push({Pickled::dict});
    if (given.kind == Pickled::dict) return extend(given.items, Pickled::dict);
    for (const Pickled* pair : given.items)
      pair->items.size() == 2 ? void(extend(pair->items, Pickled::dict)) : fail_corrupt();
    return true;
  }

  bool build(std::uint64_t code) {
    switch (code) {
      case ')':
      case ']':
      case 0x8F:
        return push({Pickled::list});
      case '}':
        return push({Pickled::dict});
      case 't':
      case 0x91:
        return push({Pickled::list, 0, {}, pop_to_mark()});
      case 0x85:
      case 0x86:
      case 0x87:
        return push({Pickled::list, 0, {}, pop(code - 0x84)});
      case 'a':
        return extend(pop(1), Pickled::list);
      case 'e':
      case 0x90:
        return extend(pop_to_mark(), Pickled::list);
      case 's':
        return extend(pop(2), Pickled::dict);
      case 'u':
        return extend(pop_to_mark(), Pickled::dict);
      case 'Q':
        persistent_ids_.push_back(top());
        return push({Pickled::persistent, 0, {}, pop(1)});
      case 'R':
        return push_call();
      case 'b':
        return pop(), top()->kind == Pickled::dict;  // the attributes of a state dict, which hold no weights
      case 'c': {
        const std::string_view module = take_line();
        return push_global(module, take_line());
      }
      case 0x93: {
        const std::vector<Pickled*> names = pop(2);
        return push_global(names[0]->name, names[1]->name);
      }
      default:
        return false;
    }
  }

  bool rearrange(std::uint64_t code) {
    switch (code) {
      case 0x80:
        return input_.take(1), true;  // the protocol
      case 0x95:
        return input_.take(8), true;  // a frame's length
      case '(':
        return marks_.push_back(stack_.size()), true;
      case 'q':
      case 'r':
        return memo_[input_.number(code == 'q' ? 1 : 4)] = top(), true;
      case 0x94:
        return memo_.emplace(memo_.size(), top()), true;
      case 'h':
      case 'j': {
        const auto found = memo_.find(input_.number(code == 'h' ? 1 : 4));
        if (found == memo_.end()) fail_corrupt();
        return stack_.push_back(found->second), true;
      }
      default:
        return false;
    }
  }

  const std::string& name_;
  ByteReader input_;
  bool (*is_allowed_)(std::string_view);
  std::deque<Pickled> objects_;
  std::set<std::string> globals_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Pickled*> memo_;
  std::vector<const Pickled*> persistent_ids_;
  std::size_t opcodes_ = 0;
};

}  // namespace gradwell::detail
