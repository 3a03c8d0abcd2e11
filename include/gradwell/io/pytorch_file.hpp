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
  constexpr std::array<std::string_view, 12> known{"collections.OrderedDict",
                                                   "collections.Counter",
                                                   "torch._utils._rebuild_tensor",
                                                   "torch._utils._rebuild_tensor_v2",
                                                   "torch._utils._rebuild_tensor_v3",
                                                   "torch._utils._rebuild_parameter",
                                                   "torch._utils._rebuild_parameter_with_state",
                                                   "torch.Size",
                                                   "torch.device",
                                                   "_codecs.encode",
                                                   "builtins.set",
                                                   "__builtin__.set"};
  return std::find(known.begin(), known.end(), global) != known.end() || pytorch_type(global) != nullptr;
}

GRADWELL_LAZY class PyTorchFile {
 public:
  static constexpr int max_depth = 64;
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

  [[noreturn]] void fail_corrupt(const char* what) const { fail({name_, ": the file is corrupt: ", what}); }

  void read_archive() {
    const std::vector<ZipMember> members = ZipDirectory(name_, file_.bytes()).members();
    file_.release_pages();
    const auto content = [&](const ZipMember& member) {
      if (member.size > 1U << 30) fail({name_, ": ", excerpt(member.name), " is larger than the limit of 1 GiB"});
      budget_.spend(name_, static_cast<std::int64_t>(member.size), stored_type(DType::uint8));
      std::string bytes(member.size, '\0');
      ZipStream(file_, name_, member).read(bytes.data(), bytes.size());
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
    walk(unpickler.read(), "", 0);
    for (auto& [key, stored] : storages_) {
      if (data.contains(key)) stored.place = data.at(key);
    }
    make_tensors(true);
  }

  void read_old_format() {
    // The magic number is the first pickle, whatever its protocol.
    if (file_.bytes().substr(0, 32).find("\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19") == std::string_view::npos)
      fail({name_, ": it is a Python pickle, but not one of torch.save"});
    Unpickler<> unpickler(name_, file_.bytes(), &is_part_of_state_dicts<>);
    for (int header = 0; header < 3; ++header) (void)unpickler.read();
    walk(unpickler.read(), "", 0);
    for (const Pickled* key : unpickler.read().items) {
      const auto found = storages_.find(key->name);
      const std::uint64_t count = unpickler.rest().number(8);
      if (found == storages_.end() || count != static_cast<std::uint64_t>(found->second.count))
        fail_corrupt("a storage does not fit its tensors");
      const std::string_view bytes =
          unpickler.rest().take(count * static_cast<std::uint64_t>(found->second.type->bytes));
      found->second.place = ZipMember{{}, bytes, bytes.size(), 0, false};
    }
    make_tensors(false);
  }

  void walk(const Pickled& object, const std::string& path, int depth) {
    name_bytes_ += path.size() + 16;
    if (depth > max_depth || name_bytes_ > max_name_bytes)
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
    } else if (object.kind == Pickled::call && object.name.starts_with("torch._utils._rebuild_")) {
      const bool is_parameter = object.name.starts_with("torch._utils._rebuild_parameter") && !object.items.empty();
      note_tensor(is_parameter ? *object.items[0] : object, depth == 0 ? "arr_0" : path);
    }
  }

  /// Its arguments start with the storage, the offset, the sizes and the strides.
  void note_tensor(const Pickled& call, const std::string& path) {
    if (call.kind != Pickled::call || call.items.size() < 4 || call.items[0]->kind != Pickled::persistent)
      fail_corrupt("a tensor has no storage");
    // ("storage", its class, its key, its device, its size), and in the old format a view of it.
    const std::vector<Pickled*>& id = call.items[0]->items[0]->items;
    const StoredType* const type = id.size() >= 5 ? pytorch_type(id[1]->name) : nullptr;
    if (type == nullptr || id[4]->number < 0 || id[4]->number > std::int64_t{1} << 56)
      fail_corrupt("a storage is malformed");
    if (id.size() > 5 && !id[5]->items.empty())
      fail({name_, ": it has views of storages, from before PyTorch 0.4: save it again"});
    const Stored& stored = storages_.try_emplace(id[2]->name, Stored{type, id[4]->number}).first->second;
    if (stored.type != type || stored.count != id[4]->number) fail_corrupt("a storage has two types or sizes");
    tensors_.emplace_back(path, &call);
  }

  const AnyTensor& elements_of(const std::string& place, Stored& stored, const StoredType& type, bool has_checksum) {
    if (stored.read_as != nullptr && stored.read_as != &type)
      fail({place, ": it shares its storage with a tensor of another type"});
    if (stored.elements.defined()) return stored.elements;
    const std::int64_t bytes = stored.count * stored.type->bytes;
    if (!stored.place || stored.place->size != static_cast<std::uint64_t>(bytes) || bytes % type.bytes != 0)
      fail({place, ": the file is corrupt: its storage is missing, or has the wrong size"});
    budget_.spend(place, bytes / type.bytes, type);
    const AnyTensor elements =
        allocate("load", element_type_of(place, type.dtype), {bytes / type.bytes}, host_backend());
    char* const data = view_of(elements).data<char>();
    // torch.serialization.set_crc32_options(False) leaves the checksum 0.
    has_checksum && (stored.place->crc != 0 || stored.place->is_deflated)
        ? ZipStream(file_, place, *stored.place).read(data, stored.place->size)
        : file_.copy_out(stored.place->packed, data);
    decode_elements(place, type, elements);
    stored.read_as = &type;
    return stored.elements = elements;
  }

  Shape integers_in(const std::string& place, const Pickled& list) const {
    if (list.items.size() > max_dims) fail({place, ": it has more than ", max_dims, " dimensions"});
    Shape values;
    for (const Pickled* item : list.items) {
      if (item->kind != Pickled::integer || item->number < 0)
        fail_corrupt("a size or stride is negative, or no number");
      values.push_back(item->number);
    }
    return values;
  }

  AnyTensor make_tensor(const std::string& place, const Pickled& call, bool has_checksum) {
    const std::vector<Pickled*>& arguments = call.items;
    Stored& stored = storages_.at(arguments[0]->items[0]->items[2]->name);
    const bool names_type = call.name.ends_with("_v3");
    const StoredType* const type = !names_type            ? stored.type
                                   : arguments.size() > 6 ? pytorch_type(arguments[6]->name)
                                                          : nullptr;
    Layout layout{integers_in(place, *arguments[2]), integers_in(place, *arguments[3]), arguments[1]->number};
    if (type == nullptr || layout.sizes.size() != layout.strides.size()) fail_corrupt("a tensor is malformed");
    if (const std::size_t flags = names_type ? 7 : 6; arguments.size() > flags && !arguments[flags]->items.empty())
      throw UnsupportedArray(place +
                             ": it is a lazily conjugated or negated view: save its resolve_conj().resolve_neg()");
    const AnyTensor& elements = elements_of(place, stored, *type, has_checksum);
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

  void make_tensors(bool has_checksums) {
    for (const auto& [path, call] : tensors_) {
      const std::string place = join({name_, ", tensor ", excerpt(path)});
      if (state_.contains(path)) fail({place, ": there are two of that name"});
      add_or_leave_out(state_, path, [&, call = call] { return make_tensor(place, *call, has_checksums); });
    }
  }

  const FileBytes& file_;
  const std::string& name_;
  ByteBudget& budget_;
  std::map<std::string_view, Stored> storages_;
  std::vector<std::pair<std::string, const Pickled*>> tensors_;
  std::size_t name_bytes_ = 0;
  StateDict state_;
};

}  // namespace gradwell::detail
