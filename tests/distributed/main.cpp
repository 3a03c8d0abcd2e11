// Usage: mpirun -n RANKS PROGRAM cpu|cuda TIMEOUT_SECONDS [single|funneled] [GoogleTest's options]
// With a thread level, the program starts MPI itself.
#include <iostream>

#include "distributed/ranks.hpp"

namespace {

gw::Device chosen_device;

}  // namespace

gw::Device test_device() { return chosen_device; }

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  if (argc != 3 && argc != 4) throw gw::Error("expected cpu or cuda, and a timeout in seconds");
  const bool starts_mpi = argc == 4;
  if (int granted = 0; starts_mpi)
    MPI_Init_thread(nullptr, nullptr, std::string_view(argv[3]) == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_FUNNELED,
                    &granted);
  dist::init_process_group({.timeout = std::chrono::duration<double>(std::stod(argv[2]))});
  if (std::string_view(argv[1]) == "cuda") {
    chosen_device = dist::local_device();
    if (!chosen_device.is_cuda()) throw gw::Error("there is no GPU");
  }
  const int status = RUN_ALL_TESTS();
  if (starts_mpi) {
    dist::destroy_process_group();
    MPI_Finalize();
  }
  return status;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
