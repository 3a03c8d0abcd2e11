// Tensors, autograd, layers, optimizers and data loading. Needs only the standard library.
#pragma once

// <windows.h> defines min and max as macros. Suspend them while the library's headers are included.
#pragma push_macro("min")
#pragma push_macro("max")
#undef min
#undef max

#include "gradwell/amp/autocast.hpp"
#include "gradwell/amp/grad_scaler.hpp"
#include "gradwell/autograd/function.hpp"
#include "gradwell/autograd/recompute.hpp"
#include "gradwell/backends/cpu/thread_pool.hpp"
#include "gradwell/compile/compile.hpp"
#include "gradwell/compress/distillation.hpp"
#include "gradwell/compress/quantize.hpp"
#include "gradwell/compress/units.hpp"
#include "gradwell/data/loader.hpp"
#include "gradwell/data/progress_bar.hpp"
#include "gradwell/data/resize.hpp"
#include "gradwell/data/transforms.hpp"
#include "gradwell/devices.hpp"
#include "gradwell/metrics/accuracy.hpp"
#include "gradwell/metrics/confusion_matrix.hpp"
#include "gradwell/metrics/regression.hpp"
#include "gradwell/metrics/roc_auc.hpp"
#include "gradwell/nn/cnn.hpp"
#include "gradwell/nn/embedding.hpp"
#include "gradwell/nn/functions.hpp"
#include "gradwell/nn/losses.hpp"
#include "gradwell/nn/mlp.hpp"
#include "gradwell/nn/recurrent.hpp"
#include "gradwell/nn/resnet.hpp"
#include "gradwell/nn/summary.hpp"
#include "gradwell/nn/transformer.hpp"
#include "gradwell/ops/attention/attention.hpp"
#include "gradwell/ops/gradcheck.hpp"
#include "gradwell/ops/indexing/embedding_bag.hpp"
#include "gradwell/ops/matmul/einsum.hpp"
#include "gradwell/ops/printing.hpp"
#include "gradwell/ops/user_kernel.hpp"
#include "gradwell/optim/adam.hpp"
#include "gradwell/optim/averaged_model.hpp"
#include "gradwell/optim/clip.hpp"
#include "gradwell/optim/plateau.hpp"
#include "gradwell/optim/rmsprop.hpp"
#include "gradwell/optim/schedules.hpp"
#include "gradwell/optim/sgd.hpp"
#include "gradwell/profile/anomaly.hpp"
#include "gradwell/profile/graphviz.hpp"
#include "gradwell/profile/profiler.hpp"
#include "gradwell/runtime/event.hpp"
#include "gradwell/runtime/memory.hpp"

#pragma pop_macro("max")
#pragma pop_macro("min")
