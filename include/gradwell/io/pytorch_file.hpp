// The tensors in a file of torch.save: a ZIP archive with a pickle and a member for each storage, or in the older
// format, five pickles followed by the storages.
#pragma once

#include <array>
#include <utility>

#include "gradwell/io/pickle.hpp"
#include "gradwell/io/zip_reader.hpp"

namespace gradwell::detail {

/// The element type that a global such as "torch.FloatStorage" or "torch.uint16" stands for, or null.
GRADWELL_LAZY const StoredType* pytorch_type(std::string_view global) {
  using Row = std::array<std::string_view, 3>;  // its storage class, its dtype, and its name in safetensors
  constexpr std::array<Row, 19> rows{{{"FloatStorage", "float32", "F32"},
                                      {"DoubleStorage", "float64", "F64"},
                                      {"HalfStorage", "float16", "F16"},
                                      {"BFloat16Storage", "bfloat16", "BF16"},
                                      {"BoolStorage", "bool", "BOOL"},
                                      {"ByteStorage", "uint8", "U8"},
                                      {"CharStorage", "int8", "I8"},
                                      {"ShortStorage", "int16", "I16"},
                                      {"IntStorage", "int32", "I32"},
                                      {"LongStorage", "int64", "I64"},
                                      {"ComplexFloatStorage", "complex64", "C64"},
                                      {"", "uint16", "U16"},
                                      {"", "uint32", "U32"},
                                      {"", "uint64", "U64"},
                                      {"", "float8_e4m3fn", "F8_E4M3"},
                                      {"", "float8_e5m2", "F8_E5M2"},
                                      {"", "float8_e4m3fnuz", "F8_E4M3FNUZ"},
                                      {"", "float8_e5m2fnuz", "F8_E5M2FNUZ"},
                                      {"", "float8_e8m0fnu", "F8_E8M0"}}};
  if (!global.starts_with("torch.") || global.size() == 6) return nullptr;
  global.remove_prefix(global.starts_with("torch.cuda.") && global.size() > 11 ? 11 : 6);
  if (global == "ComplexDoubleStorage" || global == "complex128") return &stored_type(DType::complex128);
  if (global == "storage.UntypedStorage") return &stored_type(DType::uint8);
  for (const Row& row : rows) {
    if (global == row[0] || global == row[1]) return find_stored_type(&StoredType::in_safetensors, row[2]);
  }
  return nullptr;
}

GRADWELL_LAZY bool is_part_of_state_dicts(std::string_view global) {
  // Protocol 2 has Python 2's name for the module.
  if (global.starts_with("builtins.") || global.starts_with("__builtin__.")) {
    const std::string_view type = global.substr(global.find('.') + 1);
    return type == "set" || type == "frozenset" || type == "bytes" || type == "bytearray" || type == "complex";
  }
  constexpr std::array<std::string_view, 12> known{"collections.OrderedDict",
                                                   "collections.Counter",
                                                   "torch._utils._rebuild_tensor",
                                                   "torch._utils._rebuild_tensor_v2",
                                                   "torch._utils._rebuild_tensor_v3",
                                                   "torch._utils._rebuild_parameter",
                                                   "torch._utils._rebuild_parameter_with_state",
                                                   "torch._tensor._rebuild_from_type_v2",
                                                   "torch.Tensor",
                                                   "torch.Size",
                                                   "torch.device",
                                                   "_codecs.encode"};
  return std::find(known.begin(), known.end(), global) != known.end() || pytorch_type(global) != nullptr;
}

GRADWELL_LAZY class PyTorchFile {
 public:
  static constexpr int max_depth = 64;
  static constexpr std::size_t max_tensors = 1'000'000;
  static constexpr std::size_t max_name_bytes = std::size_t{256} << 20;  ///< of all paths, which bounds the walk too

  PyTorchFile(const FileBytes& file, ByteBudget& budget) : file_(file), name_(file.name()), budget_(budget) {}

  /// Each tensor under its path, such as "optimizer.state.0.exp_avg". Tensors that shared a storage share one again.
  StateDict read() {
    file_.bytes().starts_with("PK") ? read_archive() : read_old_format();
    return std::move(state_);
  }

 private:
  struct Stored {
    const StoredType* type = nullptr;  ///< the one that its class names
    std::int64_t count = 0;
    std::optional<ZipMember> place = {};
    const StoredType* read_as = nullptr;
    AnyTensor elements = {};
  };

  struct Found {
    std::string path;
    const Pickled* arguments;  ///< the storage, offset, sizes, strides and more; null for a bare storage
    bool names_type;           ///< the seventh is a dtype, for a type that has no class of storage
  };

  [[noreturn]] void fail_corrupt(const char* what) const { fail({name_, ": the file is corrupt: ", what}); }

  /// A checksum of 0 stands for none: the old format has none, and nor has a file after set_crc32_options(False).
  void unpack(const std::string& place, const ZipMember& member, char* to) const {
    member.crc != 0 || member.is_deflated ? ZipStream(file_, place, member).read(to, member.size)
                                          : file_.copy_out(member.packed, to);
  }

  void read_contents(Unpickler<>& unpickler) {
    const Pickled& contents = unpickler.read();
    for (const Pickled* id : unpickler.persistent_ids()) note_storage(id->items);
    walk(contents, "", 0);
  }

  void read_archive() {
    const std::vector<ZipMember> members = ZipDirectory(name_, file_.bytes()).members();
    file_.release_pages();
    const auto content = [&](const ZipMember& member) {
      if (member.size > 1U << 30) fail({name_, ": ", excerpt(member.name), " is larger than the limit of 1 GiB"});
      budget_.spend(name_, static_cast<std::int64_t>(member.size), stored_type(DType::uint8));
      std::string bytes(member.size, '\0');
      unpack(name_, member, bytes.data());
      return bytes;
    };
    std::string pickle;
    std::map<std::string_view, ZipMember> data;
    for (const ZipMember& member : members) {
      const std::string_view inside = member.name.substr(member.name.find('/') + 1);
      if (inside == "constants.pkl")
        fail({name_, ": it is a TorchScript program: save its state_dict(), or export the model as ONNX"});
      if (inside == "byteorder" && content(member) != "little") fail({name_, ": it is from a big-endian machine"});
      if (inside == "data.pkl") pickle = content(member);
      if (inside.starts_with("data/")) data.emplace(inside.substr(5), member);
    }
    if (pickle.empty()) fail({name_, ": it has no data.pkl at its top, as a file of torch.save has"});
    Unpickler<> unpickler(name_, pickle, &is_part_of_state_dicts<>);
    read_contents(unpickler);
    for (auto& [key, stored] : storages_) {
      if (data.contains(key)) stored.place = data.at(key);
    }
    make_tensors();
  }

  void read_old_format() {
    // The magic number is the first pickle, whatever its protocol.
    if (file_.bytes().substr(0, 32).find("\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") == std::string_view::npos)
      fail({name_, ": it is a Python pickle that is cut short, or is not one of torch.save"});
    Unpickler<> unpickler(name_, file_.bytes(), &is_part_of_state_dicts<>);
    for (int header = 0; header < 3; ++header) (void)unpickler.read();
    read_contents(unpickler);
    for (const Pickled* key : unpickler.read().items) {
      const auto found = storages_.find(key->name);
      const std::uint64_t count = unpickler.rest().number(8);
      if (found == storages_.end() || count != static_cast<std::uint64_t>(found->second.count))
        fail_corrupt("a storage does not fit its tensors");
      const std::string_view bytes =
          unpickler.rest().take(count * static_cast<std::uint64_t>(found->second.type->bytes));
      found->second.place = ZipMember{{}, bytes, bytes.size(), 0, false};
    }
    make_tensors();
  }

  void walk(const Pickled& object, const std::string& path, int depth) {
    name_bytes_ += path.size() + 16;
    if (depth > max_depth || name_bytes_ > max_name_bytes || tensors_.size() > max_tensors)
      fail({name_, ": its containers hold themselves, nest deeper than ", max_depth, ", or have too many items"});
    const std::string prefix = depth == 0 ? "" : path + ".";
    if (object.kind == Pickled::list) {
      for (std::size_t i = 0; i < object.items.size(); ++i)
        walk(*object.items[i], prefix + std::to_string(i), depth + 1);
    } else if (object.kind == Pickled::dict) {
      for (std::size_t i = 0; i < object.items.size(); i += 2) {
        const Pickled& key = *object.items[i];
        const std::size_t before = tensors_.size();
        walk(*object.items[i + 1],
             prefix + (key.kind == Pickled::text ? std::string(key.name) : std::to_string(key.number)), depth + 1);
        if (tensors_.size() > before && key.kind != Pickled::text && key.kind != Pickled::integer)
          fail({name_, ": a tensor in ", excerpt(path), " has a key that is neither a string nor an integer"});
      }
    } else if (object.kind == Pickled::persistent) {
      tensors_.push_back({depth == 0 ? "arr_0" : path, nullptr, false});
    } else if (object.kind == Pickled::call) {
      walk_call(object, path, depth);
    }
  }

  void walk_call(const Pickled& call, const std::string& path, int depth) {
    if (call.name.ends_with("set") && !call.items.empty()) return walk(*call.items[0], path, depth + 1);
    if (call.name == "torch.Tensor") fail({name_, ": it calls Python's \"torch.Tensor\", which is never run"});
    if (call.name.find("._rebuild_") == std::string_view::npos) return;  // a plain value
    const Pickled* arguments = &call;
    if (call.name.find("parameter") != std::string_view::npos && !call.items.empty()) arguments = call.items[0];
    std::string_view function = arguments->name;
    // A tensor with Python attributes: the function that rebuilds it, its class, the arguments and the attributes.
    if (function.ends_with("from_type_v2") && arguments->items.size() == 4) {
      function = arguments->items[0]->name;
      arguments = arguments->items[2];
    }
    if (!function.starts_with("torch._utils._rebuild_tensor") || arguments->items.size() < 4 ||
        arguments->items[0]->kind != Pickled::persistent)
      fail_corrupt("a tensor has no storage");
    tensors_.push_back({depth == 0 ? "arr_0" : path, arguments, function.ends_with("_v3")});
  }

  /// ("storage", its class, its key, its device, its size), and in the old format a view of it.
  void note_storage(const std::vector<Pickled*>& id) {
    const StoredType* const type = id.size() >= 5 ? pytorch_type(id[1]->name) : nullptr;
    if (type == nullptr || id[2]->kind != Pickled::text || id[4]->number < 0 || id[4]->number > std::int64_t{1} << 56)
      fail_corrupt("a storage is malformed");
    if (id.size() > 5 && !id[5]->items.empty())
      fail({name_, ": it has views of storages, from before PyTorch 0.4: save it again"});
    const Stored& stored = storages_.try_emplace(id[2]->name, Stored{type, id[4]->number}).first->second;
    // Empty tensors of different types may share one.
    if (stored.count != id[4]->number || (stored.type != type && stored.count != 0))
      fail_corrupt("a storage has two types or sizes");
  }

  const AnyTensor& elements_of(const std::string& place, Stored& stored, const StoredType& type) {
    if (stored.read_as == &type) return stored.elements;
    if (stored.read_as != nullptr && stored.count != 0)
      fail({place, ": it shares its storage with a tensor of another type: save a clone() of it"});
    const std::int64_t bytes = stored.count * stored.type->bytes;
    if (!stored.place || stored.place->size != static_cast<std::uint64_t>(bytes) || bytes % type.bytes != 0)
      fail({place, ": the file is corrupt: its storage is missing, or has the wrong size"});
    budget_.spend(place, bytes / type.bytes, type);
    const AnyTensor elements =
        allocate("load", element_type_of(place, type.dtype), {bytes / type.bytes}, host_backend());
    unpack(place, *stored.place, view_of(elements).data<char>());
    decode_elements(place, type, elements);
    stored.read_as = &type;
    return stored.elements = elements;
  }

  Shape integers_in(const std::string& place, const Pickled& list) const {
    if (list.kind != Pickled::list) fail_corrupt("a tensor is malformed");
    if (list.items.size() > max_dims) fail({place, ": it has more than ", max_dims, " dimensions"});
    Shape values;
    for (const Pickled* item : list.items) {
      if (item->kind != Pickled::integer || item->number < 0)
        fail_corrupt("a size or stride is negative, or no number");
      values.push_back(item->number);
    }
    return values;
  }

  AnyTensor make_tensor(const std::string& place, const Found& found) {
    if (found.arguments == nullptr) throw UnsupportedArray(place + ": it is a bare storage: save a tensor instead");
    const std::vector<Pickled*>& arguments = found.arguments->items;
    const std::vector<Pickled*>& id = arguments[0]->items[0]->items;
    Stored& stored = storages_.at(id[2]->name);
    const StoredType* const type = !found.names_type      ? pytorch_type(id[1]->name)
                                   : arguments.size() > 6 ? pytorch_type(arguments[6]->name)
                                                          : nullptr;
    Layout layout{integers_in(place, *arguments[2]), integers_in(place, *arguments[3]), arguments[1]->number};
    if (type == nullptr || arguments[1]->kind != Pickled::integer || layout.sizes.size() != layout.strides.size())
      fail_corrupt("a tensor is malformed");
    if (const std::size_t flags = found.names_type ? 7 : 6;
        arguments.size() > flags && !arguments[flags]->items.empty())
      throw UnsupportedArray(place +
                             ": it is a lazily conjugated or negated view: save its resolve_conj().resolve_neg()");
    const AnyTensor& elements = elements_of(place, stored, *type);
    const std::int64_t count = count_elements(place.c_str(), layout.sizes);
    if (count == 0) return allocate("load", view_of(elements).type(), layout.sizes, host_backend());
    __int128_t last = layout.offset;
    for (int dim = 0; dim < layout.ndim(); ++dim) {
      if (layout.sizes[dim] == 1) layout.strides[dim] = std::min(layout.strides[dim], elements.numel());
      last += __int128_t{layout.sizes[dim] - 1} * layout.strides[dim];
    }
    if (layout.offset < 0 || last >= elements.numel())
      fail({place, ": the file is corrupt: it reaches past its storage"});
    if (count > elements.numel()) budget_.spend(place, count, *type);  // an expanded view, which any op would write out
    return alias(make_view("load", view_of(elements).storage, layout));
  }

  void make_tensors() {
    for (const Found& found : tensors_) {
      const std::string place = join({name_, ", tensor ", excerpt(found.path)});
      if (state_.contains(found.path) || state_.left_out().contains(found.path))
        fail({place, ": there are two of that name"});
      add_or_leave_out(state_, found.path, [&] { return make_tensor(place, found); });
    }
  }

  const FileBytes& file_;
  const std::string& name_;
  ByteBudget& budget_;
  std::map<std::string_view, Stored> storages_;
  std::vector<Found> tensors_;
  std::size_t name_bytes_ = 0;
  StateDict state_;
};

}  // namespace gradwell::detail
