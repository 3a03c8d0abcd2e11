# shellcheck shell=bash disable=SC2154
# Puts data where the examples look for it. Source packages.sh first, with $root set.

# Whether an example's arguments leave the data to be found.
lacks_data_option() {
  local argument
  for argument in "$@"; do
    case $argument in --data | --data=* | --images | --images=* | -h | --help) return 1 ;; esac
  done
}

has_idx_files() {
  local files=("$1"/*-ubyte*)
  [[ ${#files[@]} -ge 4 ]]
}

sha256_of_input() { if has_command sha256sum; then sha256sum; else shasum -a 256; fi | cut -d ' ' -f 1; }

# download_file NAME SHA256 FOLDER MIRROR...: the checksum may be of the unpacked bytes, since mirrors compress
# differently.
download_file() {
  local name=$1 checksum=$2 folder=$3 mirror
  shift 3
  for mirror in "$@"; do
    echo "run: downloading $mirror/$name" >&2
    curl --fail --silent --show-error --location --connect-timeout 10 --speed-limit 1000 --speed-time 30 \
      --output "$folder/$name" "$mirror/$name" || continue
    [[ $(gzip -dcf "$folder/$name" | sha256_of_input) == "$checksum" ]] && return
    [[ $(sha256_of_input <"$folder/$name") == "$checksum" ]] && return
    echo "run: $mirror/$name has the wrong checksum" >&2
  done
  return 1
}

# download_dataset MANIFEST FOLDER: nothing reaches the folder until every file has passed its check.
download_dataset() {
  local manifest=$1 folder=$2 mirrors partial kind name checksum
  read -r -d '' -a mirrors < <(sed -n 's/^mirror //p' "$manifest") || true
  mkdir -p "$(dirname "$folder")" || return 1
  partial=$(mktemp -d "$folder.partial.XXXXXX") || return 1
  while read -r kind name checksum; do
    [[ $kind == file ]] || continue
    download_file "$name" "$checksum" "$partial" "${mirrors[@]}" && continue
    rm -rf "$partial"
    return 1
  done <"$manifest"
  mkdir -p "$folder" && mv -f "$partial"/* "$folder" && rmdir "$partial"
}

# For each data set: the cache, else a download into it, else Debian's Fashion-MNIST.
provide_mnist() {
  has_idx_files "$cache_folder/mnist" ||
    try_download MNIST "${GRADWELL_MNIST_MANIFEST:-$root/scripts/mnist.manifest}" "$cache_folder/mnist" ||
    provide_fashion_mnist MNIST "$cache_folder/mnist"
}

provide_cifar10() {
  local folder=$cache_folder/cifar10
  [[ -f $folder/test_batch.bin ]] ||
    { try_download CIFAR-10 "${GRADWELL_CIFAR10_MANIFEST:-$root/scripts/cifar10.manifest}" "$folder" && unpack_cifar10 "$folder"; } ||
    provide_fashion_mnist CIFAR-10 "$folder"
}

provide_compress() { provide_mnist; }

provide_distributed() { if [[ " $* " =~ \ --model[\ =]cifar10\  ]]; then provide_cifar10; else provide_mnist; fi; }

# test_batch.bin marks a complete folder, so it moves last.
unpack_cifar10() {
  local inside=$1/cifar-10-batches-bin
  tar -xzf "$1/cifar-10-binary.tar.gz" -C "$1" && mv -f "$inside"/data_batch_*.bin "$inside/test_batch.bin" "$1" &&
    rm -rf "$inside" "$1/cifar-10-binary.tar.gz"
}

# try_download NAME MANIFEST FOLDER
try_download() {
  ! is_offline || return 1
  install_missing curl && download_dataset "$2" "$3" && return
  echo "run: $1 could not be downloaded, so Fashion-MNIST stands in" >&2
  return 1
}

# provide_fashion_mnist NAME FOLDER: the data set that it stands in for, and where that belongs.
provide_fashion_mnist() {
  has_idx_files "${GRADWELL_FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" && return
  [[ -z ${GRADWELL_FASHION_MNIST:-} ]] && apt_install dataset-fashion-mnist && return
  echo "run: there is no data: pass --data DIR, put $1 in $2, or install dataset-fashion-mnist" >&2
  return 1
}
