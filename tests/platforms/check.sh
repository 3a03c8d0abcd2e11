#!/usr/bin/env bash
# ./run test-platforms [--quick] [PLATFORM...]. With --quick, each does the least that proves it works, and wasm is left out.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=scripts/packages.sh
source scripts/packages.sh
# shellcheck source=tests/platforms/macos.sh
source tests/platforms/macos.sh

is_quick=false
if [[ ${1:-} == --quick ]]; then is_quick=true && shift; fi
if [[ $# -eq 0 ]]; then
  set -- static windows libc++ aarch64 macos
  $is_quick || set -- "$@" wasm
fi

# build_program COMPILER FLAG...
build_program() { "$@" -std=c++20 -O2 -Wall -Wextra -Werror -Iinclude tests/api/core.cpp -o "$program"; }

# run_core_tests CMAKE_OPTION...
run_core_tests() {
  $is_quick && return
  need_packages cmake build_tool zlib googletest
  cmake -S tests/platforms -B "$folder/tests" "$@" >/dev/null
  cmake --build "$folder/tests" --parallel "$(jobs_to_run)"
  ctest --test-dir "$folder/tests" --output-on-failure --no-tests=error --parallel "$(jobs_to_run)"
}

# run_as_wasm <SOURCE: builds it with the manual's own commands.
run_as_wasm() {
  local command
  cat >"$folder/main.cpp"
  grep '^em++ ' docs/platforms.md | while read -r -a command; do
    # conda-forge pairs it with an older Binaryen than it expects.
    (cd "$folder" && "${command[@]}" -Wall -Wextra -Werror -Wno-version-check >&2) || exit 1
  done && node "$folder/main.js"
}

check_wasm() (
  local prefix output
  prefix=$(conda_environment emscripten emscripten=4.0.9)
  PATH=$prefix/bin:$PATH
  mkdir -p "$folder"
  ln -sfn "$PWD/include" "$folder/include"
  output=$(awk '/^```/ { is_code = $0 == "```cpp"; next } is_code' README.md | run_as_wasm)
  echo "$output"
  # The seed may differ each time. A model that learns nothing has a loss of 4, the targets' variance.
  if ! awk '{ exit !(/^loss [0-9][0-9.e+-]*$/ && $2 < 0.1) }' <<<"$output"; then
    echo "run: expected a loss under 0.1" >&2
    exit 1
  fi
  run_as_wasm <tests/platforms/wasm_memory.cpp
)

for platform in "$@"; do
  echo "== $platform"
  folder=build/platforms/$platform
  program=$folder/core.exe
  case $platform in
    static)
      need_packages compiler
      mkdir -p "$folder"
      build_program g++ -static
      if readelf --program-headers "$program" | grep -E 'INTERP|DYNAMIC'; then exit 1; fi
      "$program"
      ;;
    windows)
      need_packages mingw
      mkdir -p "$folder"
      build_program x86_64-w64-mingw32-g++-posix -static
      if has_command wine; then
        WINEDEBUG=-all WINEPREFIX=$PWD/$folder/wine wine "$program"
      else
        echo "built, but not run: wine is not installed"
      fi
      ;;
    libc++)
      need_packages libcxx
      mkdir -p "$folder"
      build_program clang++-19 -stdlib=libc++
      "$program"
      run_core_tests -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS=-stdlib=libc++
      ;;
    aarch64)
      need_packages aarch64
      mkdir -p "$folder"
      export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
      build_program aarch64-linux-gnu-g++
      qemu-aarch64 "$program"
      run_core_tests -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64 -DCMAKE_DISABLE_FIND_PACKAGE_{ZLIB,MPI}=ON
      ;;
    macos) check_macos "$folder" "$is_quick" ;;
    wasm) check_wasm ;;
    *)
      echo "run: there is no platform \"$platform\": expected static, windows, libc++, aarch64, macos or wasm" >&2
      exit 2
      ;;
  esac
done
