// Built header-only. A half type's bodies call those for float, so the two types reach every branch.
#include "every_op.hpp"

Results every_typed_op(const gradwell::AnyTensor& x) {
  return x.is_floating_point() ? every_op(x.as<gradwell::bfloat16>()) : every_op(x.as<std::int32_t>());
}
