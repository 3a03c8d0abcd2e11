// The ONNX reader and its operators, for gradwell::onnx.
#include "gradwell/onnx/loaded_session.hpp"

namespace gradwell::detail::onnx {

template decltype(open_session<void>) open_session<void>;

}  // namespace gradwell::detail::onnx
