// The op table runs on the precompiled library's untyped bodies. This holds a header-only build's to the same results.
#include <iostream>

#include "every_op.hpp"

int main() try {
  namespace gw = gradwell;
  gw::manual_seed(1);
  const auto values = gw::randint(1, 5, {2, 2, 4, 4});
  int failures = 0;
  for (const gw::DType dtype : {gw::DType::bfloat16, gw::DType::int32}) {
    const gw::AnyTensor x = gw::cast(values, dtype).requires_grad_(dtype == gw::DType::bfloat16);
    const Results untyped = every_op(x);
    const Results typed = every_typed_op(x);
    if (typed.size() != untyped.size()) return 1;
    for (std::size_t i = 0; i < typed.size(); ++i) {
      // Unoptimized kernels fuse no multiply with an add, so the last bit of a float may differ.
      if (typed[i].dtype() == untyped[i].dtype() && gw::allclose(typed[i], untyped[i], {.rtol = 0x1p-7, .atol = 1e-6}))
        continue;
      std::cerr << dtype << ", result " << i << ": " << typed[i] << " against " << untyped[i] << '\n';
      ++failures;
    }
  }
  return failures;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
