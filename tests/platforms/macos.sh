# shellcheck shell=bash
# Compiles for macOS on Apple Silicon with zig, which brings Apple's C headers and libc++. Nothing is run.

# Prints the path of zig, installed on first use.
provide_zig() {
  local package=ziglang==0.16.0 prefix
  prefix=$(conda_environment zig python pip) || return 1
  if [[ $(cat "$prefix/.zig" 2>/dev/null) != "$package" ]]; then
    may_install "PyPI's $package into $prefix" || return 1
    "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore "$package" >&2 || return 1
    echo "$package" >"$prefix/.zig"
  fi
  "$prefix/bin/python" -c 'import ziglang; print(ziglang.__path__[0] + "/zig")'
}

# lend_headers FOLDER: links to other libraries' headers, since all of /usr/include would bring glibc's too.
lend_headers() {
  rm -rf "$1" && mkdir -p "$1"
  local header
  for header in /usr/include{,/*-linux-gnu}/{zlib.h,zconf.h,pcre2.h,utf8proc.h,curl,openssl,j*.h,png*.h,webp,libexif,nlohmann,protozero,dlpack,gtest}; do
    if [[ -e $header ]]; then cp -rsf "$header" "$1"; fi # OpenSSL's are in both places
  done
}

# The library's files, less those that include a header of CUDA or MPI, directly or not. Public headers come first.
portable_files() {
  local all excluded directives before=
  all=$(printf '%s\n' include/gradwell/*.hpp src/*.cpp && find include/gradwell -mindepth 2 -name '*.hpp' | sort)
  excluded=$(grep -rlE '#include <(cuda|cublas|cudnn|curand|nvrtc|nccl|mpi)[A-Za-z0-9_]*\.h>' include kernels | sort)
  while [[ $excluded != "$before" ]]; do
    before=$excluded
    directives=$(cut -d / -f 2- <<<"$before" | sed 's/^/^#include ./')
    excluded=$({ echo "$before" && grep -rlE "$directives" include kernels src; } | sort -u)
  done
  grep -vxF "$excluded" <<<"$all"
}

# check_macos FOLDER IS_QUICK
check_macos() {
  local folder=$1 is_quick=$2 zig files file
  need_packages compiler zlib json pcre2 utf8proc hub protozero dlpack images gtest
  zig=$(provide_zig)
  rm -rf "$folder/sources" && mkdir -p "$folder/sources"
  lend_headers "$folder/include"
  export ZIG_GLOBAL_CACHE_DIR=$PWD/$folder/cache ZIG_LOCAL_CACHE_DIR=$PWD/$folder/cache
  local compile=("$zig" c++ -target aarch64-macos.13.3 -std=c++20 -g0 -Wall -Wextra -Werror -Iinclude)

  # batch NAME FILE...: one source that includes them all, so that the headers are parsed once.
  batch() { printf '#include "%s"\n' "${@:2}" >"$folder/sources/$1.cpp"; }
  mapfile -t files < <(portable_files)
  if [[ " ${files[*]} " != *" include/gradwell/gradwell.hpp "* ]]; then
    echo "run: gradwell.hpp must need neither CUDA nor MPI" >&2
    exit 1
  fi
  batch library "${files[@]}"
  # src/functions.cpp and src/io.cpp set these, which must come before any header.
  sed -i '1i #define GRADWELL_DEFINE_FUNCTIONS\n#define GRADWELL_IO_IN_HEADERS' "$folder/sources/library.cpp"
  batch optional_headers tests/platforms/optional_headers.cpp
  batch op_table tests/ops/*_rows.cpp
  batch models tests/models/*.cpp
  batch api_core tests/api/core.cpp
  if ! $is_quick; then
    for file in tests/api/*.cpp; do batch "api_$(basename "$file" .cpp)" "$file"; done
    for file in "${files[@]}"; do
      if [[ ${file%/*} == include/gradwell ]]; then batch "alone_$(basename "$file" .hpp)" "$file"; fi
    done
    batch op_tests tests/ops/*_test.cpp
    batch io_tests tests/io/*_test.cpp
  fi
  # Apple's libc++ refuses what the oldest supported macOS lacks. zig's does so only if it is asked to.
  printf '%s\0' "$folder"/sources/*.cpp | xargs -0 -P "$(jobs_to_run)" -I '{}' "${compile[@]}" -O0 -fno-sanitize=undefined \
    -U_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS -D_LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS=1 \
    -DGRADWELL_PRECOMPILED -DGRADWELL_FIXTURES='""' -I. -Itests -isystem "$folder/include" -c '{}' -o '{}.o'

  # The first link builds libc++, with thousands of warnings.
  if ! $is_quick && ! "${compile[@]}" -O2 tests/api/core.cpp -o "$folder/core" 2>"$folder/link.log"; then
    grep error "$folder/link.log" >&2
    exit 1
  fi
  echo "compiled ${#files[@]} of the library's files, but ran nothing"
}
