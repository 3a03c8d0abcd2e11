// Every CPU kernel, for header-only programs. They compile only those that they launch.
#pragma once

#include "gradwell/ops/attention/cpu/attention.hpp"
#include "gradwell/ops/convolution/cpu/convolution.hpp"
#include "gradwell/ops/creation/cpu/sequence.hpp"
#include "gradwell/ops/elementwise/cpu/elementwise.hpp"
#include "gradwell/ops/indexing/cpu/gather.hpp"
#include "gradwell/ops/indexing/cpu/take_rows.hpp"
#include "gradwell/ops/loss/cpu/ctc.hpp"
#include "gradwell/ops/loss/cpu/losses.hpp"
#include "gradwell/ops/matmul/cpu/half_matmul.hpp"
#include "gradwell/ops/matmul/cpu/int8_linear.hpp"
#include "gradwell/ops/matmul/cpu/matmul.hpp"
#include "gradwell/ops/normalization/cpu/batch_norm.hpp"
#include "gradwell/ops/normalization/cpu/group_norm.hpp"
#include "gradwell/ops/normalization/cpu/row_norm.hpp"
#include "gradwell/ops/ordering/cpu/ordering.hpp"
#include "gradwell/ops/pooling/cpu/pooling.hpp"
#include "gradwell/ops/random/cpu/random.hpp"
#include "gradwell/ops/recurrent/cpu/recurrent.hpp"
#include "gradwell/ops/reduction/cpu/reduce.hpp"
#include "gradwell/ops/reduction/cpu/softmax.hpp"
#include "gradwell/ops/sampling/cpu/grid_sample.hpp"
#include "gradwell/ops/update/cpu/update.hpp"

// This must come last, because it looks up the kernels above.
#include "gradwell/backends/cpu/kernel_table.hpp"
