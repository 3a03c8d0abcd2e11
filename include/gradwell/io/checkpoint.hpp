// A training run's whole state, in one safetensors file. docs/files.md gives the format.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gradwell/io/checkpoint_values.hpp"
#include "gradwell/io/files.hpp"
#include "gradwell/nn/module.hpp"

namespace gradwell {
namespace detail {

inline constexpr const char* checkpoint_version_key = "gradwell.checkpoint";
inline constexpr const char* checkpoint_checksum_key = "gradwell.checksum";
inline constexpr const char* checkpoint_version = "1";

/// The sum of the tensors' CRCs, so that it stays valid if a tool reorders them. The tensors must be on the host, and
/// contiguous.
GRADWELL_LAZY std::string checksum_of(const StateDict& state) {
  std::uint32_t sum = 0;
  for (const auto& [name, tensor] : state)
    sum += crc_of(bytes_of(tensor), crc_of(join({name, stored_type(tensor.dtype()).in_safetensors, tensor.shape()})));
  return join({sum});
}

inline bool is_frozen_module(const nn::Module& module) {
  const std::vector<AnyTensor> parameters = module.parameters();
  return !parameters.empty() &&
         std::none_of(parameters.begin(), parameters.end(), [](const AnyTensor& each) { return each.requires_grad(); });
}

/// Records the path of each layer below `module` that is in eval mode by design, rather than for a brief evaluation:
/// one that is frozen, has been trained in eval mode, or is inside such a layer.
GRADWELL_LAZY void note_eval_layers(const nn::Module& module, const std::string& prefix, StateDict& notes,
                                    bool is_inside_noted = false) {
  for (const auto& [name, layer] : module.named_children()) {
    const bool is_noted =
        !layer->is_training() && (is_inside_noted || has_trained_in_eval_mode(*layer) || is_frozen_module(*layer));
    if (is_noted) notes.set(prefix + name, tensor<std::int64_t>(1));
    note_eval_layers(*layer, prefix + name + ".", notes, is_noted);
  }
}

/// Puts the recorded layers back in eval mode. Layers that the program has put in eval mode itself stay in it.
GRADWELL_LAZY void restore_eval_layers(const nn::Module& module, const StateDict& notes, bool is_inside_noted = false) {
  for (const auto& [name, layer] : module.named_children()) {
    const bool is_noted = notes.contains(name);
    if (is_noted) resume_in_eval_mode(*layer);
    if (!is_noted && is_inside_noted) layer->train();
    restore_eval_layers(*layer, notes.under(name + "."), is_noted);
  }
}

/// When a run resumes on a different GPU, gives that GPU the saved one's generator state. A fresh generator would
/// repeat the run's first random numbers. `gpus` names the GPUs that the checkpoint's parts are on.
GRADWELL_LAZY StateDict with_moved_generator(StateDict generators, const std::set<std::string>& gpus) {
  if (gpus.size() != 1 || generators.size() != 2 || generators.contains(*gpus.begin())) return generators;
  StateDict moved;
  for (const auto& [name, generator] : generators) moved.set(name == "cpu" ? name : *gpus.begin(), generator);
  return moved;
}

struct CheckpointFile {
  /// Reads the checksum from the header, to compare files without loading them. Empty for a safetensors file that is
  /// not a checkpoint.
  template <PathLike Path>
  static std::string checksum(const Path& path) {
    return load_metadata(path)[checkpoint_checksum_key];
  }

  template <class Parts>
  static std::string gradient_checksum(const Parts& checkpoint) {
    return checksum_of(checkpoint.pending_gradients());
  }
};

}  // namespace detail

/// Saves and restores a training run in one file. It holds references to the run's named parts, which must outlive it.
/// The state of the random generators is always included.
///
///   Checkpoint checkpoint{{"model", model}, {"optimizer", optimizer}, {"loader", loader}, {"best", best_loss}};
class Checkpoint {
  using Undo = std::function<void()>;

 public:
  /// A named reference to one object that is saved and restored.
  class Part {
   public:
    /// Refers to `object`, without copying it.
    /// @param object  A StateDict, a tensor, a number, or anything with `state_dict` and `load_state_dict`.
    template <class Object>
    Part(std::string name, Object& object) : name_(std::move(name)) {
      using namespace detail;
      if constexpr (std::same_as<Object, StateDict>) {
        save_ = [&object] { return object; };
        load_ = [&object](const StateDict& state, const StateDict& /*notes*/) {
          if (state.empty() && !object.empty()) fail({"it is missing"});
          StateDict loaded;
          for (const auto& [key, tensor] : state)
            loaded.set(key, tensor.to(object.contains(key) ? object.at(key).device() : Device{}).clone());
          object = std::move(loaded);
        };
        keep_ = [&object] { return [&object, before = object] { object = before; }; };
      } else if constexpr (std::is_arithmetic_v<Object>) {
        bind_number(object);
      } else if constexpr (std::derived_from<Object, AnyTensor>) {
        save_ = [&object] { return StateDict{{"value", object.detach()}}; };
        parameters_ = [&object] { return StateDict{{"value", object}}; };
        load_ = [&object](const StateDict& state, const StateDict& /*notes*/) {
          assign(object.detach(), value_in<Object>(state, object));
        };
      } else {
        save_ = [&object] { return object.state_dict(); };
        load_ = [&object](const StateDict& state, const StateDict& /*notes*/) { object.load_state_dict(state); };
        if constexpr (std::derived_from<Object, nn::Module>) bind_module(object);
      }
    }

   private:
    friend class Checkpoint;

    /// The saved value, in the type of `own`.
    template <class Value>
    static AnyTensor value_in(const StateDict& state, const AnyTensor& own) {
      detail::StateFaults faults;
      faults.compare({{"value", own}}, state);
      faults.throw_if_any("value");
      return detail::in_type(state.at("value"), own.dtype());
    }

    template <class Number>
    void bind_number(Number& number) {
      using namespace detail;
      using Stored = StoredNumber<Number>;
      save_ = [&number] { return StateDict{{"value", tensor<Stored>(stored_number(number))}}; };
      note_ = [&number] {
        const bool is_ambiguous = std::integral<Number> && stored_number(number) < 0;
        return is_ambiguous ? StateDict{{"unsigned", tensor<std::int64_t>(std::is_unsigned_v<Number> ? 1 : 0)}}
                            : StateDict{};
      };
      load_ = [&number](const StateDict& state, const StateDict& notes) {
        // If the file does not record the signedness, assume that it was saved from this variable's type.
        const bool was_unsigned = notes.contains("unsigned") ? notes.get<std::int64_t>("unsigned").item() != 0
                                                             : std::is_unsigned_v<Number> && sizeof(Number) == 8;
        number =
            narrowed_number<Number>(typed<Stored>(value_in<Number>(state, tensor<Stored>(0))).item(), was_unsigned);
      };
      keep_ = [&number] { return [&number, before = number] { number = before; }; };
    }

    /// The mode of the whole module is not saved, because programs often save just after an evaluation. A layer in eval
    /// mode inside a module in training mode is recorded, if it is frozen or has been trained in eval mode.
    template <class Module>
    void bind_module(Module& module) {
      parameters_ = [&module] { return module.named_parameters(); };
      note_ = [&module] {
        StateDict notes;
        if (module.is_training()) detail::note_eval_layers(module, "eval.", notes);
        return notes;
      };
      finish_ = [&module](const StateDict& notes) {
        if (module.is_training()) detail::restore_eval_layers(module, notes.under("eval."));
      };
    }

    /// Pairs each parameter with its saved gradient, moved to its device, or with an undefined tensor if none was
    /// saved.
    GRADWELL_LAZY void stage_gradients(const StateDict& saved,
                                       std::vector<std::pair<AnyTensor, AnyTensor>>& staged) const {
      if (!parameters_) return;
      const StateDict parameters = parameters_();
      detail::check_no_overflow(parameters, saved);
      for (const auto& [name, parameter] : parameters) {
        if (!parameter.is_leaf() || !parameter.requires_grad()) continue;
        AnyTensor& gradient = staged.emplace_back(parameter, AnyTensor()).second;
        if (!saved.contains(name)) continue;
        gradient = detail::in_type(saved.at(name), parameter.dtype()).to(parameter.device()).clone();
        detail::check_gradient_fits("Checkpoint", gradient, parameter);
      }
    }

    /// Returns a function that restores the part to `own`, its current state.
    GRADWELL_LAZY
    [[nodiscard]] Undo undo(const StateDict& own) const {
      if (keep_) return keep_();
      return [this, before = copy_of(own)] { load_(before, {}); };
    }

    /// The key prefix of the part's extra state. It cannot clash with a part's own keys, since no part's name is empty.
    [[nodiscard]] std::string notes_prefix() const { return "." + name_ + "."; }

    std::string name_;
    std::function<StateDict()> save_;
    std::function<StateDict()> parameters_;
    std::function<StateDict()> note_;  // extra state that resuming needs and the part's `state_dict` omits
    std::function<void(const StateDict& state, const StateDict& notes)> load_;
    std::function<void(const StateDict& notes)> finish_;  // runs once every part has loaded, so it needs no undo
    std::function<Undo()> keep_;  // makes the undo for a part that is replaced whole, which `load_` cannot always undo
  };

  /// Lets `distributed::save` and `distributed::load` read checksums without including this header.
  using File = detail::CheckpointFile;

  /// Adds each of `parts`, written as `{name, object}`, with `add`.
  GRADWELL_LAZY Checkpoint(std::initializer_list<Part> parts) {
    for (const Part& part : parts) add(part);
  }

  /// Adds a part, written as `{name, object}`.
  /// @throws Error if the name is empty, has a dot, is not UTF-8, is already used, or is "random".
  GRADWELL_LAZY void add(const Part& part) {
    const std::string& name = part.name_;
    const bool is_taken = name == "random" || has_part(name);
    if (is_taken || name.empty() || name.find('.') != std::string::npos || !detail::is_utf8(name))
      detail::fail(
          {"Checkpoint: the name ", detail::excerpt(name), is_taken ? " is taken" : " must be UTF-8 text with no dot"});
    parts_.push_back(part);
  }

  /// Writes every part, the random generators, and any gradients that no optimizer step has applied yet. The format is
  /// safetensors, whatever the path's extension.
  /// @throws Error if the file cannot be written. The previous file is then still intact.
  template <detail::PathLike Path>
  void save(const Path& path) const {
    using namespace detail;
    StateDict state;
    for (const auto& [name, generator] : generators().state_dict())
      state.set("random." + name, on_host(generator).clone());
    for (const Part& part : parts_) {
      for (const auto& [name, tensor] : part.save_()) state.set(part.name_ + "." + name, on_host(tensor));
      if (!part.note_) continue;
      for (const auto& [name, tensor] : part.note_()) state.set(part.notes_prefix() + name, on_host(tensor));
    }
    for (const auto& [name, gradient] : pending_gradients()) state.set(name, gradient);
    AtomicFile file(path);
    write_safetensors(file, state,
                      {{"format", "pt"},
                       {checkpoint_version_key, checkpoint_version},
                       {checkpoint_checksum_key, checksum_of(state)}});
    file.commit();
  }

  /// Restores every part and the random generators, or on an error restores nothing. Extra parts in the file are
  /// ignored.
  /// @throws Error if the file is damaged, or if a part is missing or does not fit its variable.
  template <detail::PathLike Path>
  void load(const Path& path, const ReadOptions& options = {}) const {
    using namespace detail;
    require_json<Path>();
    Ref<MemoryOwner> owner;
    FileBytes& file = open_bytes(owner, path, options.max_bytes);
    const StateDict state = read(file, options);
    std::vector<Undo> undos;
    undos.reserve(parts_.size());
    std::set<std::string> gpus;
    for (const Part& part : parts_) {
      const StateDict own = part.save_();
      for (const auto& [name, tensor] : own) {
        if (!tensor.device().is_cpu()) gpus.insert(to_string(tensor.device()));
      }
      undos.push_back(part.undo(own));
    }
    std::vector<std::pair<AnyTensor, AnyTensor>> gradients;
    for (std::size_t done = 0; done < parts_.size(); ++done) {
      try {
        const Part& part = parts_[done];
        const StateDict saved = state.under(part.name_ + ".");
        if (!part.keep_) check_no_overflow(part.save_(), saved);
        part.load_(saved, state.under(part.notes_prefix()));
        part.stage_gradients(state.under(part.notes_prefix() + "grad."), gradients);
      } catch (const std::exception& error) {
        std::string message = join({file.name(), ", part \"", parts_[done].name_, "\": ", error.what()});
        // Undo the part that failed too, since a user's `load_state_dict` may have stopped halfway.
        for (std::size_t part = done + 1; part-- > 0;) {
          try {
            undos[part]();
          } catch (const std::exception& further) {
            message += join({"; and part \"", parts_[part].name_, "\" could not be put back: ", further.what()});
          }
        }
        throw Error(message);
      }
    }
    for (const Part& part : parts_) {
      if (part.finish_) part.finish_(state.under(part.notes_prefix()));
    }
    for (const auto& [parameter, gradient] : gradients) {
      parameter.set_grad(gradient);
      core_of(parameter).grad_history.note_restored();
    }
    generators().load_state_dict(with_moved_generator(state.under("random."), gpus));
  }

 private:
  friend struct detail::CheckpointFile;

  /// The gradients that a step has yet to apply, on the host. Applied and left-over gradients are omitted, since a loop
  /// may clear them only after it has saved.
  GRADWELL_LAZY
  [[nodiscard]] StateDict pending_gradients() const {
    StateDict gradients;
    for (const Part& part : parts_) {
      if (!part.parameters_) continue;
      for (const auto& [name, parameter] : part.parameters_()) {
        if (detail::core_of(parameter).has_pending_grad())
          gradients.set(part.notes_prefix() + "grad." + name, detail::on_host(parameter.grad()));
      }
    }
    return gradients;
  }

  GRADWELL_LAZY static StateDict copy_of(const StateDict& state) {
    StateDict copy;
    for (const auto& [name, tensor] : state) copy.set(name, detail::on_host(tensor).clone());
    return copy;
  }

  GRADWELL_LAZY static StateDict read(detail::FileBytes& file, const ReadOptions& options) {
    using namespace detail;
    if (!looks_like_safetensors(file.bytes())) fail_format(file, "a checkpoint");
    const SafetensorsModel<> content(file, options.max_bytes);
    Metadata metadata = content.metadata();
    if (!metadata.contains(checkpoint_version_key))
      fail({file.name(), ": it holds tensors, but is no checkpoint: read it with load, and load_state_dict"});
    if (metadata[checkpoint_version_key] != checkpoint_version) {
      fail({file.name(), ": its checkpoint format is version ", excerpt(metadata[checkpoint_version_key]),
            ", and this gradwell knows only version ", checkpoint_version, ": use a newer one"});
    }
    StateDict state = content.tensors(options.mmap);
    if (checksum_of(state) != metadata[checkpoint_checksum_key])
      fail({file.name(), ": the data is corrupt: its checksum is wrong"});
    bool is_whole = state.contains("random.cpu");
    for (const auto& [name, generator] : state.under("random."))
      is_whole = is_whole && generator.dtype() == DType::int64 && generator.shape() == Shape{2};
    if (!is_whole) fail({file.name(), ": the file is corrupt: its random state is missing or misshapen"});
    return state;
  }

  [[nodiscard]] bool has_part(const std::string& name) const {
    return std::any_of(parts_.begin(), parts_.end(), [&](const Part& part) { return part.name_ == name; });
  }

  std::vector<Part> parts_;
};

}  // namespace gradwell
