// Everything that Tensor's methods forward to. Code that calls methods includes this.
#pragma once

#include "gradwell/autograd/methods.hpp"
#include "gradwell/ops/element_ops.hpp"
#include "gradwell/ops/elementwise/activations.hpp"
#include "gradwell/ops/indexing/index.hpp"
#include "gradwell/ops/matmul/matmul.hpp"
#include "gradwell/ops/ordering/ordering.hpp"
#include "gradwell/ops/random/random.hpp"
#include "gradwell/ops/reduction/softmax.hpp"
#include "gradwell/ops/reduction/statistics.hpp"
#include "gradwell/ops/shape/joining.hpp"
#include "gradwell/ops/shape/rearranging.hpp"
