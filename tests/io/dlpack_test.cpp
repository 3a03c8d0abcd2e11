// DLPack, as far as it can be checked with no other library. tests/interop has NumPy and PyTorch.
#include <gradwell/dlpack.hpp>

#include "support/checks.hpp"

namespace {

TEST(DLPack, SharesMemoryAndFreesItOnce) {
  const std::int64_t before = gw::memory_stats().allocated;
  DLManagedTensor* managed = gw::to_dlpack(gw::arange(6).reshape({2, 3}).t().slice(0, 1));
  {
    const auto x = gw::from_dlpack(managed).as<float>();
    EXPECT_EQ(x.data(), managed->dl_tensor.data);
    EXPECT_HOLDS(x, {1, 4, 2, 5});
    EXPECT_GT(gw::memory_stats().allocated, before);
  }
  EXPECT_EQ(gw::memory_stats().allocated, before);

  EXPECT_FAILS("detach() it", gw::to_dlpack(leaf({1})));
  managed = gw::to_dlpack(gw::ones({2}));
  managed->dl_tensor.dtype.lanes = 4;
  EXPECT_FAILS("4 lanes", gw::from_dlpack(managed));
  managed->deleter(managed);
}

/// DLManagedTensorVersioned as DLPack 1.0 lays it out, since older headers lack it.
struct Versioned {
  struct {
    std::uint32_t major, minor;
  } version;
  void* manager_ctx;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  DLTensor dl_tensor;
};

TEST(DLPack, DeletesATensorOfAnotherMajorVersionAndNoOtherThatItRefuses) {
  const std::int64_t before = gw::memory_stats().allocated;
  auto* managed = gw::to_dlpack<Versioned>(gw::ones({2}));
  managed->flags = 1;
  EXPECT_FAILS("read-only", gw::from_dlpack(managed));
  EXPECT_GT(gw::memory_stats().allocated, before);
  managed->version.major = 2;
  EXPECT_FAILS("of DLPack 2, not 1", gw::from_dlpack(managed));
  EXPECT_EQ(gw::memory_stats().allocated, before);

  managed = gw::to_dlpack<Versioned>(gw::ones({2}));
  managed->version.minor = 99;
  EXPECT_HOLDS(gw::from_dlpack(managed).as<float>(), {1, 1});

  Versioned with_no_deleter = {{2, 0}, nullptr, nullptr, 0, {nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0}};
  EXPECT_FAILS("of DLPack 2, not 1", gw::from_dlpack(&with_no_deleter));
}

}  // namespace
