// The part of a recording that maps storages to buffers, and launches to the steps of a program.
//
// It holds no reference to storage that the function allocates, so memory is freed as in any eager run.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gradwell/base/pointer_index.hpp"
#include "gradwell/compile/dependencies.hpp"
#include "gradwell/compile/overhead.hpp"

namespace gradwell::detail::compiler {

GRADWELL_LAZY class BufferLog {
 public:
  BufferLog(Trace& trace, std::uint32_t recording) : trace_(trace), program_(trace.program), recording_(recording) {}

  /// Returns the view for an argument's placeholder: the same memory under a new Storage, so that uses of the argument
  /// can be told from uses of a captured tensor.
  View add_argument(const View& real) {
    View view = real;
    view.offset = 0;
    view.storage = Ref<Storage>(new Storage(real.type(), extent(view), real.backend(), real.address()));
    view.storage->keep_alive(Ref<MemoryOwner>(new HeldStorage(real.storage)));
    view.storage->reordering = real.storage->reordering;
    if (real.storage->is_tied()) view.storage->tie_to(*real.storage);
    mark(*view.storage,
         add_buffer(Buffer::argument, *view.storage, {view.storage.get(), real.storage, real.offset, 1}));
    program_.buffers.back().has_gaps = !is_dense(view);
    trace_.argument_buffers.push_back(program_.buffers.size() - 1);
    return view;
  }

  /// Makes the program use the argument's present storage, as for a captured tensor, and not rebind it at each call.
  void treat_as_captured(std::size_t argument) {
    const std::size_t old = trace_.argument_buffers[argument];
    const std::size_t merged = buffer_for(*notes_[old].real);
    program_.replace_buffer(old, merged, notes_[old].offset);
  }

  std::size_t buffer_for(Storage& storage, Buffer::Kind kind_if_new = Buffer::outside) {
    if (storage.made_in == recording_) return storage.recorded_as;
    if (const std::size_t known = storages_.insert(&storage); known < storage_buffers_.size())
      return storage_buffers_[known];
    const std::size_t buffer = add_buffer(kind_if_new, storage, {nullptr, Ref<Storage>::share(storage)});
    if (kind_if_new == Buffer::outside) {
      program_.buffers[buffer].existing = &storage;
      trace_.dependencies.storages.emplace_back(storage);
      trace_.dependencies.counts.push_back({&storage.replacements, storage.replacements.load()});
    }
    return storage_buffers_.emplace_back(buffer);
  }

  void note_made(Storage& storage) {
    mark(storage, add_buffer(Buffer::temporary, storage, {&storage}));
    bytes_in_use_ += program_.buffers.back().bytes();
    program_.eager_peak = std::max(program_.eager_peak, bytes_in_use_);
  }

  void note_freed(const Storage& storage) noexcept {
    if (storage.made_in != recording_) return;
    notes_[storage.recorded_as].made = nullptr;
    bytes_in_use_ -= program_.buffers[storage.recorded_as].bytes();
  }

  /// Host code may access only a storage that the function allocated and no launch has used yet. Its values then become
  /// a constant of the program. Returns false for any other storage.
  bool allow_host_access(const Storage& storage) {
    if (storage.made_in != recording_) return false;
    Note& note = notes_[storage.recorded_as];
    return !note.is_launched && !note.real && (note.is_constant = true);
  }

  /// Appends a launch to the program. Call it before the launch runs.
  void add_launch(const Launch& launch) {
    // Record no upload of a constant: treat the copy on the GPU as the constant.
    if (launch.is_transfer() && is_fresh_constant(*launch.view(ops::Transfer::source).storage)) {
      notes_[buffer_for(*launch.output().storage)].is_constant = true;
      return;
    }
    program_.eager_nanoseconds += nanoseconds_in(launch);
    Step step{.op = launch.op,
              .cpu_kernel = launch.cpu_kernel,
              .dtype = launch.dtype,
              .parameters = launch.parameters,
              .gpu_kernel = launch.gpu_kernel,
              .name = launch.name()};
    for (const Operand& operand : launch.operands) {
      Use& use = step.uses.emplace_back(Use{operand.access, none, {}, operand.value});
      if (operand.view == nullptr) continue;
      use.buffer = launched_buffer(*operand.view->storage, operand.access == Access::read);
      use.layout = *operand.view;
      if (use.is_written()) note_write_in_twins(use.buffer);
    }
    program_.steps.push_back(std::move(step));
  }

  /// Returns the buffer of a tensor that outlives the call, and changes `view` to match what a replay would return.
  std::size_t add_output(View& view) {
    const std::size_t buffer = launched_buffer(*view.storage, false);
    Note& note = notes_[buffer];
    if (note.real) {
      view.storage = note.real;
      view.offset += note.offset;
    } else {
      program_.buffers[buffer].kind = Buffer::result;
      program_.buffers[buffer].reordering = view.storage->reordering;
      ++note.handles;
      view.storage->untie();
    }
    return buffer;
  }

  /// Whether anything other than an output still holds a storage that the function allocated, or a placeholder's.
  [[nodiscard]] bool is_any_kept() const {
    return std::any_of(notes_.begin(), notes_.end(), [](const Note& note) {
      return note.made != nullptr && (note.handles == 0 || note.made->owners() > note.handles);
    });
  }

 private:
  /// What the recording knows about one buffer.
  struct Note {
    Storage* made = nullptr;   ///< while it lives, if the function allocated it or it is a placeholder's
    Ref<Storage> real = {};    ///< the caller's storage, if the function did not allocate it
    std::int64_t offset = 0;   ///< of an argument in `real`
    std::int64_t handles = 0;  ///< references that the recording can account for
    bool is_launched = false;
    bool is_constant = false;
  };

  struct HeldStorage final : MemoryOwner {
    explicit HeldStorage(Ref<Storage> held) : storage(std::move(held)) {}
    Ref<Storage> storage;
  };

  std::size_t add_buffer(Buffer::Kind kind, const Storage& storage, Note note) {
    program_.buffers.push_back({kind, &storage.type(), &storage.backend(), storage.count()});
    notes_.push_back(std::move(note));
    return notes_.size() - 1;
  }

  void mark(Storage& storage, std::size_t buffer) const {
    storage.made_in = recording_;
    storage.recorded_as = static_cast<std::uint32_t>(buffer);
  }

  [[nodiscard]] bool is_fresh_constant(const Storage& storage) const {
    return storage.made_in == recording_ && notes_[storage.recorded_as].is_constant &&
           !notes_[storage.recorded_as].is_launched;
  }

  /// The buffer of a launch's operand. If host code filled the storage, this adds a step that initializes the buffer
  /// from a copy of those values.
  std::size_t launched_buffer(Storage& storage, bool is_read) {
    const std::size_t buffer = buffer_for(storage);
    Note& note = notes_[buffer];
    const bool is_first = !std::exchange(note.is_launched, true);
    if (!is_first || note.real || !(note.is_constant || is_read)) return buffer;

    const Untraced untraced;
    const AnyTensor values =
        clone_of(alias(make_view("compile", Ref<Storage>::share(storage), row_major({storage.count()}))));
    const std::size_t constant = add_buffer(Buffer::owned, storage, {});
    program_.buffers[constant].values = view_of(values).storage;
    Step& copy = program_.steps.emplace_back(make_step<ops::Copy>(
        program_, {whole(program_, buffer, Access::write), whole(program_, constant, Access::read)}));
    copy.label = "constant";
    copy.sets_constant = true;
    return buffer;
  }

  /// A placeholder has its own Storage on its argument's memory. Bump the version of every Storage that aliases the
  /// written one, so that autograd sees the write.
  void note_write_in_twins(std::size_t written) {
    Storage* const real = notes_[written].real.get();
    if (real == nullptr) return;
    if (notes_[written].made != nullptr) real->note_write();
    for (const std::size_t buffer : trace_.argument_buffers) {
      if (buffer != none && buffer != written && notes_[buffer].real.get() == real) notes_[buffer].made->note_write();
    }
  }

  Trace& trace_;
  Program& program_;
  std::uint32_t recording_;
  std::vector<Note> notes_;
  std::size_t bytes_in_use_ = 0;
  PointerIndex storages_;
  std::vector<std::size_t> storage_buffers_;  // indexed as `storages_` is
};

}  // namespace gradwell::detail::compiler
