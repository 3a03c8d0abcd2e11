# shellcheck shell=bash
# Finds and installs the packages that ./run and .ci/run need.

cache_folder=${XDG_CACHE_HOME:-${HOME:-.}/.cache}/gradwell

jobs_to_run() { echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}"; }

has_command() { command -v "$1" >/dev/null; }
compiles() { ${CXX:-c++} -std=c++20 -fsyntax-only -x c++ - <<<"$1" >/dev/null 2>&1; } # CXX may hold several words
has_header() { compiles "#if !__has_include(<$1>)"$'\n#error\n#endif'; }
links_lapack() { ${CXX:-c++} -x c++ -o /dev/null - -lopenblas <<<'int main() {}' >/dev/null 2>&1; }

# Prints the Debian package for each named thing that is missing.
missing_packages() {
  local thing
  for thing in "$@"; do
    case $thing in
      compiler) compiles '#include <concepts>' || { [[ ${CXX:-} == *clang* ]] && echo clang; } || echo g++ ;;
      build_tool) has_command ninja || has_command make || echo ninja-build ;;
      python) has_command python3 || echo python3 ;;
      zlib) has_header zlib.h || echo zlib1g-dev ;;
      pcre2) has_header pcre2.h || echo libpcre2-dev ;;
      utf8proc) has_header utf8proc.h || echo libutf8proc-dev ;;
      hub)
        has_header curl/curl.h || echo libcurl4-openssl-dev
        has_header openssl/evp.h || echo libssl-dev
        ;;
      protozero) has_header protozero/pbf_reader.hpp || echo libprotozero-dev ;;
      cli11) has_header CLI/CLI.hpp || echo libcli11-dev ;;
      json) has_header nlohmann/json.hpp || echo nlohmann-json3-dev ;;
      png) has_header png.h || echo libpng-dev ;;
      images)
        missing_packages png
        has_header jpeglib.h || echo libjpeg-dev
        has_header webp/demux.h || echo libwebp-dev
        has_header libexif/exif-data.h || echo libexif-dev
        ;;
      lapack) links_lapack || echo libopenblas-dev ;;
      dlpack) has_header dlpack/dlpack.h || echo libdlpack-dev ;;
      gtest) has_header gtest/gtest.h || echo libgtest-dev ;;
      benchmark) has_header benchmark/benchmark.h || echo libbenchmark-dev ;;
      mpi) { has_command mpicxx && has_command mpirun; } || echo libopenmpi-dev openmpi-bin ;;
      grpc)
        { has_header grpcpp/grpcpp.h && has_command protoc && has_command grpc_cpp_plugin; } ||
          echo libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc
        ;;
      googletest) [[ -d /usr/src/googletest ]] || echo googletest ;;
      mingw) has_command x86_64-w64-mingw32-g++-posix || echo g++-mingw-w64-x86-64-posix ;;
      libcxx) CXX='clang++-19 -stdlib=libc++' has_header cxxabi.h || echo clang-19 libc++-19-dev libc++abi-19-dev ;;
      aarch64) { has_command aarch64-linux-gnu-g++ && has_command qemu-aarch64; } || echo g++-aarch64-linux-gnu qemu-user ;;
      grpcio) /usr/bin/python3 -c 'import grpc, google.protobuf' 2>/dev/null || echo python3-grpcio python3-protobuf ;;
      go_grpc)
        # By default gRPC gets protobuf 1.3, which cannot read what protoc-gen-go writes.
        { has_command go && has_command protoc-gen-go-grpc && [[ -d /usr/share/gocode/src/google.golang.org/grpc ]] &&
          [[ -f /usr/share/gocode/src/github.com/golang/protobuf/proto/wire.go ]]; } ||
          echo golang-go golang-github-golang-protobuf-1-5-dev golang-google-grpc-dev protoc-gen-go protoc-gen-go-grpc
        ;;
      *) has_command "$thing" || echo "$thing" ;;
    esac
  done
}

is_offline() { [[ ${GRADWELL_OFFLINE:-0} != 0 ]]; }

# may_install DESCRIPTION: succeeds if the install may go on. Every install starts with it.
# GRADWELL_OFFLINE=1 forbids it, a terminal is asked, and with no terminal, as in CI, it goes on.
may_install() {
  local answer terminal=0
  if is_offline; then
    echo "run: GRADWELL_OFFLINE forbids installing $1" >&2
    return 1
  fi
  if [[ -t 0 || -t 2 ]]; then
    # The question and its answer must use the terminal, even if the input is a pipe or the messages go to a log.
    [[ -t 0 ]] || terminal=2
    while true; do
      printf 'run: install %s? [Y/n] ' "$1" >&"$([[ -t 2 ]] && echo 2 || echo 0)"
      read -r -u "$terminal" answer || answer=no
      case $answer in
        '' | [Yy] | [Yy][Ee][Ss]) break ;;
        [Nn] | [Nn][Oo]) return 1 ;;
      esac
    done
  fi
  echo "run: installing $1" >&2
}

# Fails where there is no apt-get, or no right to use it, or where may_install says no.
apt_install() {
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  has_command apt-get || return 1
  if [[ $EUID -ne 0 ]]; then
    has_command sudo || return 1
    as_root=(sudo "${as_root[@]}")
  fi
  may_install "Debian's $*" || return 1
  "${as_root[@]}" apt-get update -qq >&2 || true # stale lists may still serve
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@" >&2
}

install_missing() {
  local missing
  read -r -d '' -a missing < <(missing_packages "$@") || true
  [[ ${#missing[@]} -eq 0 ]] || { apt_install "${missing[@]}" && [[ -z $(missing_packages "$@") ]]; }
}

need_packages() {
  install_missing "$@" && return
  echo "run: please install these (Debian's names): $(missing_packages "$@" | xargs)" >&2
  exit 1
}

# For libraries that CMake can fetch instead. Offline, it may still have them from an earlier fetch.
want_packages() {
  install_missing "$@" && return
  echo "run: CMake will $(is_offline && echo look for || echo find or fetch) these: $(missing_packages "$@" | xargs)" >&2
}

# conda_environment NAME PACKAGE...: prints the folder of an environment in the cache, made on first use.
conda_environment() {
  local prefix=$cache_folder/$1 tool
  shift
  if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
    tool=$(command -v micromamba || command -v mamba || command -v conda) || {
      echo "run: this needs micromamba or conda, to install from conda-forge: $*" >&2
      return 1
    }
    may_install "conda-forge's $* into $prefix" || return 1
    rm -rf "$prefix"
    "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 || return 1
    echo "$*" >"$prefix/.packages"
  fi
  echo "$prefix"
}

# python_with NAME PACKAGE...: prints the Python of an environment with those packages from PyPI, where their makers
# publish newer builds than conda-forge has.
python_with() {
  local prefix
  prefix=$(conda_environment "$1" python=3.13 pip) || return 1
  shift
  if [[ $(cat "$prefix/.pypi" 2>/dev/null) != "$*" ]]; then
    may_install "PyPI's $* into $prefix" || return 1
    "$prefix/bin/python" -m pip install --quiet --no-compile --root-user-action=ignore "$@" >&2 || return 1
    echo "$*" >"$prefix/.pypi"
  fi
  echo "$prefix/bin/python"
}

onnx_python() { python_with onnx-tests 'onnx==1.24.*' onnxruntime 'tritonclient[grpc]'; }
exporting_python() { python_with onnx-models 'onnx==1.24.*' onnxscript onnxruntime openvino torch torchvision timm transformers; }

# Puts nvcc on PATH, from conda-forge if the machine has none.
need_cuda() {
  has_command nvcc && return
  local prefix
  prefix=$(conda_environment cuda cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-static libcublas-dev \
    libcurand-dev libcusolver-dev libcusparse-dev libcufft-dev cuda-nvrtc-dev 'libcudnn-dev=9' nccl)
  # Only nvcc, since the environment's other programs would hide the system's.
  mkdir -p "$prefix/only-nvcc"
  # It is told where cuDNN is, which lies outside the toolkit's own folders there.
  cat >"$prefix/only-nvcc/nvcc" <<END
#!/bin/sh
exec "$prefix/bin/nvcc" -isystem "$prefix/include" -L"$prefix/lib" -Xlinker -rpath="$prefix/lib" "\$@"
END
  chmod +x "$prefix/only-nvcc/nvcc"
  export PATH=$prefix/only-nvcc:$PATH CUDAToolkit_ROOT=$prefix CUDNN_ROOT=$prefix NCCL_ROOT=$prefix
}
