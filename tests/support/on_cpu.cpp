#include "support/test_device.hpp"

gradwell::Device test_device() { return gradwell::Device::cpu(); }
