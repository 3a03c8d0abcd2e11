"""Shows that the emulator bites, by planting faults in a copy of the real back end and running the real tests.

plant FOLDER: writes the changed files. Each fault is off unless GRADWELL_PLANTED names it, so one build serves all.
check PROGRAM COMPILER [FMA]: each fault's tests must pass without it, and fail with it.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WRONG_VALUES = r"expected|Expected equality"
NO_CACHE = {"GRADWELL_NO_CACHE": "1"}
OTHERS_FIRST = {"GRADWELL_EMULATOR_SCHEDULE": "others_first"}

SWITCH = """#include <cstdlib>
#include <cstring>
#define IS_PLANTED(name)                                      \\
  [] {                                                        \\
    static const char* given = std::getenv("GRADWELL_PLANTED"); \\
    static const bool is_on = given != nullptr && std::strcmp(given, name) == 0; \\
    return is_on;                                             \\
  }()
"""


@dataclass
class Fault:
    name: str
    file: str
    right: str
    wrong: str  # PLANTED stands for the switch
    tests: str
    symptom: str
    environment: dict[str, str] = field(default_factory=dict)
    needs: str = ""  # what the emulator must have been built with to see it


def left_out(name, file, statement, tests, symptom=WRONG_VALUES, environment=None):
    return Fault(name, file, statement, f"if (!PLANTED) {statement}", tests, symptom, environment or {})


FAULTS = [
    left_out(
        "selection_without_a_barrier",
        "gradwell_kernels/sorting.cuh",
        "__syncthreads();  // the last round's exchanges are done",
        "Decoding.*",
        "the integers differ",
    ),
    left_out(
        "channel_totals_read_before_they_are_written",
        "gradwell_kernels/channels.cuh",
        "__syncthreads();  // the totals are written",
        "Norms.OfEverySweep*",
    ),
    Fault(
        "attention_that_adds_atomically",
        "gradwell/backends/cuda/dnn_attention.hpp",
        "has(grad_query) && !must_repeat",
        "has(grad_query) && (!must_repeat || PLANTED)",
        "Engines.AttentionIsFused*",
        "emulator: this cuDNN engine does not repeat",
    ),
    Fault(
        "convolution_kernel_flipped",
        "gradwell/backends/cuda/dnn_convolution.hpp",
        "CUDNN_CROSS_CORRELATION",
        "PLANTED ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION",
        "*Table*/conv1d",
        "emulator: cuDNN was asked to flip",
    ),
    Fault(
        "convolution_alignment_overstated",
        "gradwell/ops/convolution/cuda/convolution.cuh",
        "(bits & (~bits + 1))",
        "(PLANTED ? 32 : bits & (~bits + 1))",
        "Kernels.ConvolutionTakes*",
        "emulator: a cuDNN tensor lacks the alignment",
    ),
    Fault(
        "winograd_engine_known_only_by_its_notes",
        "gradwell/backends/cuda/dnn_plan.hpp",
        "number == rules_.banned_engine",
        "number == rules_.banned_engine && !PLANTED",
        "Kernels.ConvolutionSums*",
        "emulator: this cuDNN engine mixes",
    ),
    Fault(
        "convolution_engine_unfiltered",
        "gradwell/backends/cuda/dnn_plan.hpp",
        "if (!is_suitable(config))",
        "if (!PLANTED && !is_suitable(config))",
        "*Table*/conv2d_relu",
        "emulator: this cuDNN engine (does not repeat|mixes)|" + WRONG_VALUES,
    ),
    Fault(
        "missing_barrier",
        "gradwell_kernels/teams.cuh",
        "= value;\n    __syncthreads();",
        "= value;\n    if (!PLANTED) __syncthreads();",
        "*Table*/sum1",
        WRONG_VALUES,
    ),
    left_out(
        "missing_barrier_before_reuse",
        "gradwell_kernels/teams.cuh",
        "__syncthreads();  // before the next call",
        "Kernels.LongLines*",
    ),
    left_out(
        "missing_barrier_after_one_writer",
        "gradwell_kernels/update.cuh",
        "__syncthreads();  // the factors are ready",
        "Optimizers.FollowPyTorch",
    ),
    left_out(
        "missing_barrier_between_tiles",
        "gradwell_kernels/tiles.cuh",
        "__syncthreads();  // the last step has read these",
        "Attention.Tiles*",
    ),
    left_out(
        "missing_barrier_after_staging",
        "gradwell_kernels/tiles.cuh",
        "__syncthreads();  // both are staged",
        "Attention.Tiles*",
    ),
    left_out(
        "sums_left_in_a_half_type",
        "gradwell/backends/cuda/blas.hpp",
        "check(cublasSetMathMode(",
        "Halves.Products*",
        r"emulator: cuBLAS was left free",
    ),
    Fault(
        "barrier_that_some_threads_skip",
        "gradwell_kernels/teams.cuh",
        "      body(in_bounds",
        "      if (in_bounds || !PLANTED) body(in_bounds",
        "*Table*/softmax4",
        r"emulator: some (lanes|threads)",
    ),
    Fault(
        "missing_bounds_check",
        "gradwell_kernels/pack.cuh",
        "if (lane < left) address",
        "if (lane < left || PLANTED) address",
        "Optimizers.FollowPyTorch",
        r"emulator: a kernel wrote outside an allocation",
        NO_CACHE,
    ),
    Fault(
        "missing_bounds_check_on_a_read",
        "gradwell_kernels/softmax.cuh",
        "place < length ?",
        "place < length || PLANTED ?",
        "*Table*/softmax4",
        rf"emulator: a kernel touched|{WRONG_VALUES}",
    ),
    Fault(
        "missing_check_of_an_index",
        "gradwell_kernels/losses.cuh",
        "label < classes;",
        "(label < classes || PLANTED);",
        "Faults.ABadLabel*",
        r"emulator: a kernel touched device memory outside",
    ),
    Fault(
        "index_of_32_bits",
        "gradwell_kernels/elementwise.cuh",
        "(operand.data + offset);\n  } else",
        "(operand.data + (PLANTED ? static_cast<int>(offset) : offset));\n  } else",
        "Kernels.OffsetsPassTwoToThe31",
        r"emulator: a kernel touched device memory outside",
    ),
    Fault(
        "leading_dimension_that_ignores_gaps",
        "gradwell/ops/matmul/cuda/matmul.cuh",
        "matrices.sizes[across] == 1 ?",
        "matrices.sizes[across] == 1 || PLANTED ?",
        "Kernels.ProductsInEveryLayout",
        WRONG_VALUES,
    ),
    Fault(
        "leading_dimension_too_small",
        "gradwell/ops/matmul/cuda/matmul.cuh",
        "along == -2, leading,",
        "along == -2, PLANTED ? matrices.strides[across] : leading,",
        "Kernels.ProductsInEveryLayout",
        r"CUBLAS_STATUS_INVALID_VALUE",
    ),
    Fault(
        "plan_reused_for_a_less_aligned_bias",
        "gradwell/backends/cuda/bias_gemm.hpp",
        "alignment_of(gemm.bias)};",
        "PLANTED ? 0 : alignment_of(gemm.bias)};",
        "Calls.ALessAlignedBias*",
        "emulator: a bias is misaligned",
    ),
    Fault(
        "half_bias_added_after_a_split_sum",
        "gradwell/backends/cuda/bias_gemm.hpp",
        "splits_k(plan.choice.algo))",
        "splits_k(plan.choice.algo) && !PLANTED)",
        "Halves.ProductsRound*",
        WRONG_VALUES,
    ),
    Fault(
        "half_product_added_to_its_output",
        "gradwell/ops/matmul/cuda/matmul.cuh",
        "if (adds && is_half(gemm.dtype))",
        "if (adds && is_half(gemm.dtype) && !PLANTED)",
        "Halves.ProductsRound*",
        WRONG_VALUES,
    ),
    left_out(
        "alignment_not_declared",
        "gradwell/backends/cuda/bias_gemm.hpp",
        "set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES",
        "Kernels.ProductsInEveryLayout",
        r"emulator: a matrix lacks the alignment",
    ),
    Fault(
        "host_read_of_device_memory",
        "gradwell/ops/loss/cuda/losses.cuh",
        "const auto blocks =",
        "if (PLANTED && batch.labels[0] < 0) return;\n  const auto blocks =",
        "CrossEntropy.*",
        r"emulator: the host touched device memory",
    ),
    Fault(
        "host_pointer_in_a_struct",
        "gradwell/ops/loss/cuda/losses.cuh",
        ".weights = launch.data<T>(ops::CrossEntropy::weights)",
        ".weights = PLANTED ? reinterpret_cast<const T*>(&launch) : launch.data<T>(ops::CrossEntropy::weights)",
        "CrossEntropy.*",
        r"emulator: a kernel was given a pointer to pageable host memory",
        needs="GNU",
    ),
    Fault(
        "fold_that_rounds_differently_in_each_lane",
        "gradwell_kernels/softmax.cuh",
        "    const Exponentials low =",
        "    if (PLANTED) {\n"
        "      const T own = exponential(a.largest - high.largest);\n"
        "      return {high.largest, a.total * own + b.total * exponential(b.largest - high.largest)};\n"
        "    }\n"
        "    const Exponentials low =",
        "Kernels.EqualLogits*",
        WRONG_VALUES,
        needs="FMA",
    ),
    Fault(
        "missing_synchronize",
        "gradwell/backends/cuda/backend.cuh",
        '"cudaMemcpyAsync");\n    stream().wait();',
        '"cudaMemcpyAsync");\n    if (!PLANTED) stream().wait();',
        "CrossEntropy.*",
        WRONG_VALUES,
    ),
    left_out(
        "missing_synchronize_before_free",
        "gradwell/backends/cuda/backend.cuh",
        "clear_error(cudaStreamSynchronize(",
        "Copies.EmptyingTheCache*",
        r"emulator: a kernel touched device memory outside",
    ),
    left_out(
        "missing_wait_for_an_upload", "gradwell/backends/cuda/backend.cuh", "stream().follow(handover_);", "Loader.*"
    ),
    left_out(
        "block_reused_too_early",
        "gradwell/backends/cuda/backend.cuh",
        "uploads_.follow(handover_);",
        "Loader.*",
        environment=OTHERS_FIRST,
    ),
    left_out(
        "block_reused_too_early_on_another_gpu",
        "gradwell/backends/cuda/backend.cuh",
        "source.stream().follow(read);",
        "TwoGpus.*",
        environment=OTHERS_FIRST,
    ),
    Fault(
        "pinned_block_reused_too_early",
        "gradwell/backends/cuda/staging.hpp",
        "if (!oldest.sent.is_reached())",
        "if (!PLANTED && !oldest.sent.is_reached())",
        "Copies.TheHostMay*",
        WRONG_VALUES,
    ),
    Fault(
        "wrong_current_device",
        "gradwell/backends/cuda/backend.cuh",
        "    prepare_to_queue();\n    action(",
        "    if (!PLANTED) prepare_to_queue();\n    action(",
        "TwoGpus.*",
        r"cudaErrorInvalidResourceHandle|emulator: a cuBLAS handle was used with another device",
    ),
]


def plant(folder):
    files = {}
    for fault in FAULTS:
        original = ROOT / ("kernels" if fault.file.startswith("gradwell_kernels") else "include") / fault.file
        text = files.get(fault.file) or original.read_text()
        if text.count(fault.right) != 1:
            sys.exit(f"{fault.name}: expected {fault.right!r} once in {original}: update {Path(__file__).name}")
        files[fault.file] = text.replace(fault.right, fault.wrong.replace("PLANTED", f'IS_PLANTED("{fault.name}")'))
    files = {name: '#include "planted.hpp"\n' + text for name, text in files.items()} | {"planted.hpp": SWITCH}
    for stale in [path for path in folder.rglob("*.*") if str(path.relative_to(folder)) not in files]:
        stale.unlink()
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


def run(program, fault, planted):
    environment = os.environ | fault.environment | {"GRADWELL_PLANTED": planted}
    command = [program, f"--gtest_filter={fault.tests}", "--gtest_fail_fast"]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def check(program, abilities):
    all_caught = True
    for fault in FAULTS:
        if fault.needs and fault.needs not in abilities:
            print(f"{fault.name}: skipped, since it needs {fault.needs}")
            continue
        control, faulty = run(program, fault, ""), run(program, fault, fault.name)
        symptom = re.search(rf".*({fault.symptom}).*", faulty.stdout)
        if control.returncode != 0 or "[       OK ]" not in control.stdout:
            print(f"{fault.name}: its tests do not pass even without it\n{control.stdout[-2000:]}")
        elif faulty.returncode == 0 or not symptom:
            print(f"{fault.name}: MISSED\n{faulty.stdout[-2000:]}")
        else:
            print(f"{fault.name}: caught: {symptom[0].strip()[:150]}")
            continue
        all_caught = False
    return all_caught


if __name__ == "__main__":
    command, argument, *abilities = sys.argv[1:]
    if command == "plant":
        plant(Path(argument))
    elif not check(argument, abilities):
        sys.exit(1)
