// The layers that exporters spell out in simpler operators, and the fused ops that run them. matcher.hpp has the
// syntax.
#pragma once

#include <numbers>

#include "gradwell/onnx/matcher.hpp"
#include "gradwell/onnx/operators.hpp"

namespace gradwell::detail::onnx {

/// A fused node's inputs, by their letters.
class Letters {
 public:
  /// A constant counts as a number only if broadcasting it adds no dimension to input `main`.
  Letters(Call& call, char main) : call_(call), main_(call[place_of(main)]) {}

  const AnyTensor& operator[](char letter) const { return call_[place_of(letter)]; }
  [[nodiscard]] bool has(char letter) const { return call_.has(place_of(letter)); }
  [[nodiscard]] AnyTensor optional(char letter) const { return call_.optional(place_of(letter)); }

  /// NaN if it is no number.
  [[nodiscard]] double number(char letter, double if_absent) const {
    if (!has(letter)) return if_absent;
    const bool fits = main_.is_floating_point() && call_.peek(place_of(letter)).ndim() <= main_.ndim();
    return fits ? call_.scalar(place_of(letter)) : std::numeric_limits<double>::quiet_NaN();
  }
  /// Whether it is absent, or is `value` as the main input's type would round it.
  [[nodiscard]] bool is(char letter, double value) const {
    return std::abs(number(letter, value) - value) <= std::abs(value) * (is_half(main_.dtype()) ? 0x1p-8 : 0x1p-22);
  }

 private:
  Call& call_;
  const AnyTensor& main_;
};

inline const Node* part_of(const Node& fused, std::string_view type) {
  const auto found = std::ranges::find(fused.parts, type, &Node::type);
  return found == fused.parts.end() ? nullptr : &*found;
}

inline void run_fused_gelu(Call& call) {
  const Letters in(call, 'x');
  using std::numbers::sqrt2;
  call.declines = !(in.is('h', 0.5) && in.is('o', 1) && in.is('r', sqrt2) && in.is('s', 1 / sqrt2) && in.is('t', 3) &&
                    in.is('c', 0.044715) && in.is('k', sqrt2 * std::numbers::inv_sqrtpi));
  if (!call.declines) call.give(gelu(in['x'], {in.has('k') ? "tanh" : "none"}));
}

/// The first of the last dimensions, if each of the node's means is over just those.
inline std::optional<int> normalized_axis(Call& call, const Shape& shape) {
  std::optional<DimSet> dims;
  for (const Node& part : call.node.parts) {
    if (part.type != "ReduceMean") continue;
    const DimSet own = dim_set("axes", Call(call.runner, part, call.device).ints(1, "axes"), shape);
    if (own == 0 || part.integer("keepdims", 1) == 0 || own != dims.value_or(own)) return {};
    dims = own;
  }
  const int first = std::countr_zero(dims.value_or(0));
  return dims && (*dims | first_dims(first)) == first_dims(shape.ndim()) ? std::optional(first) : std::nullopt;
}

inline void run_fused_norm(Call& call) {
  const Letters in(call, 'x');
  const std::optional<int> axis = normalized_axis(call, in['x'].shape());
  const double eps = in.number('e', -1);
  call.declines = !axis || !(eps >= 0) || !in.is('t', 2) || !in.is('o', 1);
  if (call.declines || !axis) return;
  call.give(part_of(call.node, "Sub") != nullptr
                ? layer_normalized(in['x'], *axis, in.optional('w'), in.optional('b'), eps)
                : rms_normalized(in['x'], *axis, in.optional('w'), eps));
}

inline void run_fused_group_norm(Call& call) {
  const Letters in(call, 'x');
  const Shape shape = in['x'].shape();
  const Ints grouped = call.ints(place_of('r'));
  const auto is_all = [&](char letter, double value) {
    return call.reals(place_of(letter)) == std::vector<double>(in[letter].numel(), value) &&
           in[letter].numel() == grouped[1];
  };
  const auto is_per_channel = [&](char letter) {
    return in[letter].numel() == shape[1] && in[letter].ndim() <= shape.ndim() &&
           in[letter].ndim() >= shape.ndim() - 1 && in[letter].size(1 - shape.ndim()) == shape[1];
  };
  call.declines = shape.ndim() < 2 || grouped.size() != 3 || (grouped[0] != 0 && grouped[0] != shape[0]) ||
                  grouped[1] < 1 || shape[1] % grouped[1] != 0 || Shape(call.ints(place_of('s'))) != shape ||
                  !is_all('o', 1) || !is_all('z', 0) || !is_per_channel('w') || !is_per_channel('b');
  if (call.declines) return;
  const double eps =
      Call(call.runner, *part_of(call.node, "InstanceNormalization"), call.device).number("epsilon", 1e-5);
  call.give(group_norm(in['x'], grouped[1], flatten(in['w']), flatten(in['b']), {eps}));
}

inline void run_fused_attention(Call& call) {
  const Letters in(call, 'q');
  const AnyTensor& query = in['q'];
  call.declines = true;
  if (query.ndim() < 2 || in['k'].ndim() != query.ndim() || in['v'].ndim() != query.ndim()) return;
  const Node& softmax = *part_of(call.node, "Softmax");
  const std::int64_t axis = softmax.integer("axis", softmax.opset < 13 ? 1 : -1);
  const auto is_real_cast = [&](const Node& part) {
    return part.type == "Cast" && dtype_of_code(part.integer("to", 0)) != query.dtype();
  };
  AttentionOptions options{.attn_mask = in.optional('m'),
                           .scale = in.number('a', 1) * in.number('b', 1) * in.number('c', 1) / in.number('d', 1)};
  if (!query.is_floating_point() || !std::isfinite(options.scale.value_or(0)) ||
      (axis != -1 && axis != query.ndim() - 1) || !in.is('z', 0) || std::ranges::any_of(call.node.parts, is_real_cast))
    return;
  if (in.has('f')) {
    // A finite fill leaves a query that sees no key with the mean of the values, and gives its scores no gradient.
    const double fill = in.number('f', 0);
    if (fill != -infinity && (!(fill < -1e30) || needs_grad(query, in['k']))) return;
    const AnyTensor none = query.new_zeros({});
    options.attn_mask = in.has('h') ? where(in['h'], fill, none) : where(in['i'], none, fill);
  }
  const auto leading = [](const AnyTensor& x) { return Shape(sizes_of(x).begin(), sizes_of(x).end() - 2); };
  Shape scores = broadcast_shapes("MatMul", leading(query), leading(in['k']));
  scores.push_back(query.size(-2));
  scores.push_back(in['k'].size(-1));
  const AnyTensor& mask = options.attn_mask;
  if (mask.defined() && (mask.dtype() != query.dtype() || !broadcasts_to(mask.shape(), scores))) return;
  if (const Node* drop = part_of(call.node, "Dropout"); drop != nullptr && call.runner.is_training)
    options.dropout_p =
        in.has('p') ? call.one_real(place_of('p')) : Call(call.runner, *drop, call.device).number("ratio", 0.5);
  call.declines = false;
  call.give(scaled_dot_product_attention(query, in['k'].mT(), in['v'], options));
}

inline void run_fused_hardswish(Call& call) {
  const Call gate(call.runner, *part_of(call.node, "HardSigmoid"), call.device);
  call.declines = std::abs(gate.number("alpha", 0.2) * 6 - 1) > 1e-6 || gate.number("beta", 0.5) != 0.5;
  if (!call.declines) call.give(hardswish(call[place_of('x')]));
}

inline bool is_linear_layer(const Node& fused, const Facts& facts) {
  const Node* const transpose = part_of(fused, "Transpose");
  const Attribute* const order = transpose != nullptr ? transpose->find("perm") : nullptr;
  return facts.tensors[fused.inputs[1]].ndim() == 2 && (order == nullptr || order->integers == Ints{1, 0});
}

/// PyTorch's exporter spells the mask of `Dropout2d`, or of stochastic depth, as `bernoulli(p) / p`.
inline bool is_dropout_mask(const Node& fused, const Facts& facts) {
  const auto number = [&](char letter) {
    Slot slot = fused.inputs[place_of(letter)];
    while (slot != absent && facts.producers[slot] != nullptr && facts.producers[slot]->type.starts_with("Cast"))
      slot = facts.producers[slot]->input(0);
    const bool is_known = slot != absent && facts.tensors[slot].defined() && facts.tensors[slot].numel() == 1;
    return is_known ? static_cast<float>(facts.tensors[slot].item()) : std::numeric_limits<float>::quiet_NaN();
  };
  const Node& draw = *part_of(fused, "RandomUniformLike");
  return draw.origin.find("aten.bernoulli") != std::string_view::npos && number('p') == number('q');
}

/// Unoptimized, that mask has `CastLike(p, draw)`, a read from outside the pattern. The draw's input has the same type.
inline void take_types_before_draws(Graph& graph) {
  std::map<Slot, Slot> models;
  for (Node& node : graph.nodes) {
    if (node.type == "RandomUniformLike" && node.find("dtype") == nullptr && !node.outputs.empty() &&
        node.outputs[0] != absent)
      models[node.outputs[0]] = node.input(0);
    if (node.type == "CastLike" && models.contains(node.input(1))) node.inputs[1] = models[node.inputs[1]];
    std::ranges::for_each(node.bodies, take_types_before_draws);
  }
}

inline void run_dropout_mask(Call& call) {
  call.declines = call.runner.is_training;
  if (!call.declines) call.give(call[place_of('q')].new_ones(call.peek(place_of('x')).shape()));
}

/// PyTorch's exporter slices each recurrent weight into its gates, and joins them in ONNX's order. Our kernels have
/// PyTorch's order, so the node gets the weights as they were.
inline void use_pytorch_weights(Graph& graph) {
  std::map<Slot, const Node*> producers;
  const auto made_by = [&](Slot slot, std::string_view type) {
    return producers.contains(slot) && producers[slot]->type == type ? producers[slot]->inputs : std::vector<Slot>();
  };
  const auto sources_of = [&](Slot stacked, std::size_t gates) {
    std::vector<Slot> sources = made_by(stacked, "Concat");
    if (sources.empty()) sources = {stacked};
    for (Slot& source : sources) {
      const std::vector<Slot> joined = made_by(source, "Unsqueeze");
      std::multiset<Slot> sliced;
      for (const Slot gate : made_by(joined.empty() ? absent : joined[0], "Concat"))
        sliced.insert(made_by(gate, "Slice").empty() ? absent : made_by(gate, "Slice")[0]);
      source = sliced.size() == gates && sliced.count(*sliced.begin()) == gates ? *sliced.begin() : absent;
    }
    return std::ranges::count(sources, absent) == 0 ? sources : std::vector<Slot>();
  };
  for (Node& node : graph.nodes) {
    if (!node.outputs.empty() && node.outputs[0] != absent) producers[node.outputs[0]] = &node;
    const bool is_lstm = node.type == "LSTM" && node.origin.find("aten.lstm.") != std::string_view::npos;
    if (!is_lstm && (node.type != "GRU" || node.origin.find("aten.gru.") == std::string_view::npos)) continue;
    const std::vector<Slot> of_input = sources_of(node.input(1), is_lstm ? 4 : 3);
    const std::vector<Slot> of_state = sources_of(node.input(2), is_lstm ? 4 : 3);
    if (of_input.empty() || of_input.size() != of_state.size()) continue;
    node.inputs.resize(first_pytorch_weight, absent);
    node.inputs[1] = node.inputs[2] = absent;
    for (std::size_t i = 0; i < of_input.size(); ++i) node.inputs.insert(node.inputs.end(), {of_input[i], of_state[i]});
  }
}

inline std::vector<Fusion> make_fusions() {
  const auto parsed = [](const std::string& text) {
    std::string_view rest = text;
    return Pattern::parse(rest);
  };
  const auto or_cast = [](const std::string& inner) { return "Cast(" + inner + ")|" + inner; };

  const std::string product = "MatMul(Mul(q,#a)|q,Mul(k,#b)|k)";
  const std::string scaled = "Mul(" + product + ",#c)|Div(" + product + ",#d)|" + product;
  const std::string masked = "Add(" + scaled + ",m)|Where(h,#f," + scaled + ")|Where(i," + scaled + ",#f)|" + scaled;
  const std::string shares = or_cast("Softmax(" + or_cast(masked) + ")");
  const std::string guarded = "Where(IsNaN(s=" + shares + "),#z,s)|" + shares;
  const std::string attention = "MatMul(Dropout(" + guarded + ",#p,#t)|" + guarded + ",v)";

  const std::string centred = "Sub(x,ReduceMean(x,#a))";
  const std::string standard = "Div(d=" + centred + ",Sqrt(Add(ReduceMean(Pow(d,#t)|Mul(d,d),#c),#e)))";
  const std::string root = "Sqrt(Add(ReduceMean(Pow(x,#t)|Mul(x,x),#c),#e))";
  const std::string unit = "Mul(x,Reciprocal(" + root + ")|Div(#o," + root + "))|Div(x," + root + ")";

  const std::string gate = "Add(Erf(Div(x,#r)|Mul(x,#s))|Tanh(Mul(Add(x,Mul(Pow(x,#t)|Mul(x,Mul(x,x)),#c)),#k)),#o)";
  const std::string layer = "MatMul(a,Transpose($b)|$b)";
  constexpr auto linear_layer = [](Call& call) {
    call.give(layer_product(call, call[0], part_of(call.node, "Transpose") != nullptr, call.optional(2)));
  };
  return {
      {"Attention", {.run = &run_fused_attention, .flag = Operator::is_random}, parsed(attention)},
      {"LayerNorm", {&run_fused_norm}, parsed("Add(Mul(" + standard + ",w),b)|Mul(" + standard + ",w)|" + standard)},
      {"RMSNorm", {&run_fused_norm}, parsed("Mul(" + unit + ",w)|" + unit)},
      {"GroupNorm",
       {&run_fused_group_norm},
       parsed("Add(Mul(Reshape(InstanceNormalization(Reshape(x,#r),#o,#z),#s),w),b)")},
      {"GELU",
       {&run_fused_gelu},
       parsed("Mul(Mul(x," + gate + "),#h)|Mul(Mul(x,#h)," + gate + ")|Mul(x,Mul(" + gate + ",#h))")},
      {"SiLU", {[](Call& call) { call.give(silu(call[place_of('x')])); }}, parsed("Mul(x,Sigmoid(x))")},
      // Spelled out, these two overflow at about 90, and a loss and all its gradients are lost.
      {"LogSigmoid", {[](Call& call) { call.give(logsigmoid(call[place_of('x')])); }}, parsed("Log(Sigmoid(x))")},
      {"LogAddExp", {[](Call& call) { call.give(logaddexp(call[0], call[1])); }}, parsed("Log(Add(Exp(a),Exp(b)))")},
      {"Hardswish", {&run_fused_hardswish}, parsed("Mul(x,HardSigmoid(x))")},
      {"Linear", {linear_layer}, parsed("Add(" + layer + ",$c)|" + layer), &is_linear_layer},
      {"DropoutMask",
       {.run = &run_dropout_mask, .flag = Operator::is_random},
       parsed("Div(CastLike(Less(RandomUniformLike(x),#p),y)|Cast(Less(RandomUniformLike(x),#p)),#q)"),
       &is_dropout_mask},
  };
}

inline const std::vector<Fusion>& standard_fusions() {
  static const auto* const all = new std::vector<Fusion>(make_fusions());
  return *all;
}

}  // namespace gradwell::detail::onnx
