// Device memory, which faults except while queued work that names it is running, and pinned host memory.
#pragma once

#include <cstddef>

namespace emulator {

/// Null if the device is full. New bytes are 0xFF, which is NaN.
void* allocate_device(int device, std::size_t bytes);
/// False if `address` is not the start of a live allocation.
bool free_device(void* address);

/// Whether it lies in the addresses kept for devices, allocated or not.
bool is_device_address(const void* address);
/// The device that has all of these bytes in one live allocation, or -1.
int device_holding(const void* address, std::size_t bytes = 1);

/// Makes the allocation around `address` usable until `close_all`, if `device` has one there.
void open_on(int device, const void* address);
/// The same for work that knows its extent. It stops the program unless all of that is live.
void open_range(int device, const void* address, std::size_t bytes, const char* user);
void close_all();

void* allocate_pinned(std::size_t bytes);
bool free_pinned(void* address);
bool is_pinned(const void* address, std::size_t bytes = 1);
/// Whether a word that may be any number points at the host's ordinary memory.
bool is_pageable(const void* word);

}  // namespace emulator
