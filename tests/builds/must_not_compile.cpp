// Each flag that CMakeLists.txt passes must make this fail, with a message that says why.
#include <gradwell/gradwell.hpp>

int main() {
  const auto x = gradwell::ones({2});
  const gradwell::nn::Linear layer(2, 2);
#ifdef MIXED_TYPES
  x + gradwell::ones<double>({2});
#endif
#ifdef NORM_ORDER_FIRST
  (void)gradwell::norm(x, 1);
#endif
#ifdef NORM_ORDER_AND_DIMS
  (void)x.norm(2, {1});
#endif
#ifdef VAR_UNBIASED
  (void)gradwell::var(x, 0, false);
#endif
#ifdef FRACTIONAL_DIM
  (void)gradwell::max(x, 0.5);
#endif
#ifdef MIXED_LAYERS
  const gradwell::nn::Sequential model{gradwell::nn::Embedding(2, 2)};
#endif
#ifdef NAMED_LAYER
  const gradwell::nn::Sequential model{gradwell::nn::ReLU(), layer};
#endif
#ifdef NAMED_LAYER_PUSHED
  gradwell::nn::ModuleList<gradwell::nn::Linear<>>().push_back(layer);
#endif
#ifdef FLOAT_IDS
  (void)gradwell::nn::Embedding(2, 2)(x);
#endif
#ifdef INDICES_WITHOUT_BRACES
  (void)x[gradwell::Slice(), 0];
#endif
#ifdef NESTED_INDEX_LIST
  (void)x[{{{0, 1}, {1, 0}}}];
#endif
#ifdef TENSORS_IN_INDEX_LIST
  (void)x[{{x[0], x[1]}}];
#endif
#ifdef SECOND_DIM_AS_KEEPDIM
  (void)x.sum(0, 1);
#endif
#ifdef MODULE_COPY
  const auto copy = layer;
#endif
}
