// Users' own differentiable functions:
//
//   struct Cube : gw::Function<Cube> {
//     static Tensor<float> forward(gw::Context& context, const Tensor<float>& x) {
//       context.save_for_backward({x});
//       return x * x * x;
//     }
//     static Tensor<float> backward(gw::Context& context, const Tensor<float>& grad) {
//       const auto x = context.saved<float>(0);
//       return grad * 3 * x * x;
//     }
//   };
//   Tensor<float> y = Cube::apply(x);
#pragma once

#include <algorithm>
#include <any>
#include <array>
#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwell/autograd/view_history.hpp"
#include "gradwell/base/type_name.hpp"
#include "gradwell/tensor/fields.hpp"
#include "gradwell/tensor/tensor_list.hpp"

namespace gradwell {
namespace detail {
class FunctionNode;
}

/// Passes tensors and other values from a custom `Function`'s `forward` to its `backward`.
class Context {
 public:
  /// Saves tensors for `backward` to read with `saved`. The backward pass throws if one was changed in place since.
  /// Saved inputs and outputs keep their history, so higher derivatives work.
  void save_for_backward(const TensorList& tensors) {
    for (const AnyTensor& tensor : tensors) to_save_.push_back(tensor);
  }

  /// The tensor at position `index` among those given to `save_for_backward`.
  /// @throws Error outside `backward`, if `index` is out of range, or if the tensor does not hold `T`.
  template <class T>
  [[nodiscard]] Tensor<T> saved(std::size_t index) const {
    if (pass_ == nullptr) detail::fail({"Context::saved: saved tensors can be read only in backward"});
    if (index >= saved_count_)
      detail::fail({"Context::saved: there is no tensor ", index, ": forward saved ", saved_count_});
    return pass_->saved(index).as<T>();
  }

  /// Whether an input needs a gradient.
  /// @param index  The input's position among the tensors passed to `apply`. Other arguments are not counted.
  /// @throws Error if `index` is out of range.
  [[nodiscard]] bool needs_input_grad(std::size_t index) const {
    if (index >= requires_grad_.size()) {
      detail::fail({"Context::needs_input_grad: there is no tensor ", index, ": forward took ", requires_grad_.size()});
    }
    return pass_ != nullptr ? pass_->needs(index) : requires_grad_[index];
  }

  /// Values other than tensors that `forward` keeps for `backward`.
  std::map<std::string, std::any> saved_data;

 private:
  friend class detail::FunctionNode;

  std::vector<AnyTensor> to_save_;
  std::size_t saved_count_ = 0;
  std::vector<bool> requires_grad_;
  const detail::Backward* pass_ = nullptr;
};

namespace detail {

/// The part of a user's function that does not depend on its types.
class FunctionNode : public Node {
 public:
  using Node::Node;

  void add_input(const AnyTensor& tensor) {
    arguments_.push_back(tensor);
    input_kinds_.push_back(kind_of(tensor));
    context_.requires_grad_.push_back(needs_grad(tensor));
  }

  /// Replaces `tensor` with a handle of its own, to carry this node's history.
  void add_output(AnyTensor& tensor) {
    if (!tensor.defined()) fail({name, "::forward returned an undefined tensor"});
    AnyTensor own = alias(view_of(tensor));
    // Copy an output that aliases an input or another output: a later write to it would change the other tensor without
    // updating that tensor's history.
    const auto shares = [&](const AnyTensor& other) {
      return other.defined() && may_share_memory(view_of(other), view_of(own));
    };
    if (std::any_of(arguments_.begin(), arguments_.end(), shares) ||
        std::any_of(results_.begin(), results_.end(), shares)) {
      own = clone_of(own);
    }
    const auto is_output = [&](const AnyTensor& other) { return other.is_same(tensor); };
    if (std::none_of(arguments_.begin(), arguments_.end(), is_output)) {
      std::replace_if(context_.to_save_.begin(), context_.to_save_.end(), is_output, own);
    }
    output_kinds_.push_back(kind_of(own));
    results_.push_back(own);
    tensor = std::move(own);
  }

  /// Puts the node on the tape, if any input requires grad.
  void finish() {
    const std::vector<AnyTensor> arguments = std::exchange(arguments_, {});
    const std::vector<AnyTensor> results = std::exchange(results_, {});
    const std::vector<AnyTensor> to_save = std::exchange(context_.to_save_, {});
    if (std::find(context_.requires_grad_.begin(), context_.requires_grad_.end(), true) ==
        context_.requires_grad_.end())
      return;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (kind_of(arguments[i]).version == input_kinds_[i].version) continue;
      fail({name, "::forward changed its input ", i, " in place, which cannot be recorded: change a clone()"});
    }
    std::vector<MaybeTensor> outputs;
    outputs.reserve(results.size());
    for (const AnyTensor& result : results) {
      outputs.push_back(ops_of(result).add != nullptr ? MaybeTensor(result) : MaybeTensor{});
    }
    context_.saved_count_ = to_save.size();
    add_owner();
    link_node(this, outputs, std::vector<MaybeTensor>(arguments.begin(), arguments.end()),
              std::vector<MaybeTensor>(to_save.begin(), to_save.end()));
  }

  /// Throws if `argument` is a struct with a tensor that requires grad, which would silently get none.
  template <class Argument>
  void refuse_tensors_in_struct(const Argument& argument) const {
    if constexpr (std::is_class_v<Argument> && !holds_tensors<Argument>() && has_tensor_field<Argument>()) {
      const auto refuse = [this](const AnyTensor& tensor) {
        if (!needs_grad(tensor)) return;
        fail({name,
              "::apply: a tensor inside a struct gets no gradient: pass it directly or in a tuple, or detach() it"});
      };
      if constexpr (count_fields<Argument>() <= 8) {
        std::apply(
            [&](const auto&... field) { ((for_each_tensor(field, refuse), refuse_tensors_in_struct(field)), ...); },
            fields_of(argument));
      }
    }
  }

  Context& context() { return context_; }

 protected:
  [[nodiscard]] Context context_for(const Backward& pass) const {
    Context context = context_;
    context.pass_ = &pass;
    return context;
  }

  /// The gradient to pass to the user's `backward` for one output: zeros if none arrived.
  [[nodiscard]] AnyTensor output_gradient(const Backward& pass, std::size_t index) const {
    const Kind& kind = output_kinds_[index];
    AnyTensor gradient = allocate(name, *kind.type, kind.shape, *kind.backend);
    // A copy, since other nodes may hold the same tensor, and the user's backward may change it in place.
    if (pass.grad(index).defined()) return copy_into(gradient, pass.grad(index));
    clear(view_of(gradient));
    return gradient;
  }

  void set_input_gradients(Backward& pass, const std::vector<AnyTensor>& gradients) const {
    if (gradients.size() != inputs.size()) {
      fail(
          {name, "::backward returned ", gradients.size(), " gradients, but forward took ", inputs.size(), " tensors"});
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!pass.needs(i) || !gradients[i].defined()) continue;
      const Kind& kind = input_kinds_[i];
      const View& view = view_of(gradients[i]);
      if (view.type().dtype != kind.type->dtype || &view.backend() != kind.backend ||
          !broadcasts_to(kind.shape, view.sizes)) {
        fail({name, "::backward returned a ", view.type().dtype, " gradient of shape ", view.sizes, " on ",
              view.backend().device(), " for input ", i, ", which is ", kind.type->dtype, " of shape ", kind.shape,
              " on ", kind.backend->device()});
      }
      pass.set(i, gradients[i]);
    }
  }

  [[nodiscard]] std::size_t output_count() const { return output_kinds_.size(); }

 private:
  struct Kind {
    const ElementType* type = nullptr;
    Backend* backend = nullptr;
    Shape shape;
    std::uint64_t version = 0;
  };

  static Kind kind_of(const AnyTensor& tensor) {
    if (!tensor.defined()) return {};
    const View& view = view_of(tensor);
    return {&view.type(), &view.backend(), view.sizes, view.storage->version()};
  }

  Context context_;
  std::vector<AnyTensor> arguments_;  // these two are held only until `finish`
  std::vector<AnyTensor> results_;
  std::vector<Kind> input_kinds_;
  std::vector<Kind> output_kinds_;
};

template <class Definition, class Result>
class TypedFunctionNode final : public FunctionNode {
 public:
  using FunctionNode::FunctionNode;

  void backward(Backward& pass) override {
    Result arrived;
    if constexpr (requires { arrived.resize(0); }) arrived.resize(output_count());
    std::size_t next = 0;
    for_each_tensor(arrived, [&](AnyTensor& tensor) { tensor = output_gradient(pass, next++); });

    Context context = context_for(pass);
    set_input_gradients(pass, tensors_in(Definition::backward(context, arrived)));
  }
};

// A struct, so that `forward` is looked up at the call: `Definition` is incomplete when its base is instantiated.
template <class Definition, class... Arguments>
struct ForwardResultOf {
  using Type = decltype(Definition::forward(std::declval<Context&>(), std::declval<const Arguments&>()...));
};

template <class Definition, class... Arguments>
using ForwardResult = std::remove_cvref_t<typename ForwardResultOf<Definition, Arguments...>::Type>;

}  // namespace detail

/// The base of a custom differentiable function: `struct Cube : Function<Cube>`, with two static methods.
///
/// `Definition::forward(context, arguments...)` runs with grad mode off, and returns a tensor, or a tuple, array or
/// vector of them. `Definition::backward(context, gradients)` takes that same type, and returns one gradient for each
/// tensor among the arguments, in any of those forms. An undefined tensor means no gradient.
template <class Definition>
struct Function {
  /// Calls `Definition::forward`, and records the call on the tape if a tensor among the arguments requires grad.
  /// @return What `forward` returns. An output that shares memory with an input or another output is copied.
  /// @throws Error if `forward` returns an undefined tensor, if it changes an input in place while the call is
  /// recorded, or if a tensor that requires grad is passed inside a struct.
  template <class... Arguments>
  static detail::ForwardResult<Definition, Arguments...> apply(const Arguments&... arguments) {
    using Result = detail::ForwardResult<Definition, Arguments...>;
    static const std::string& name = *new std::string(detail::type_name(typeid(Definition)));
    auto* node = new detail::TypedFunctionNode<Definition, Result>(name.c_str());
    const detail::Ref<detail::GraphObject> owner(node);
    (node->refuse_tensors_in_struct(arguments), ...);
    (detail::for_each_tensor(arguments, [&](const AnyTensor& tensor) { node->add_input(tensor); }), ...);

    Result result;
    {
      const NoGrad no_grad;
      result = Definition::forward(node->context(), arguments...);
      detail::for_each_tensor(result, [&](AnyTensor& tensor) { node->add_output(tensor); });
    }
    node->finish();
    return result;
  }
};

}  // namespace gradwell
