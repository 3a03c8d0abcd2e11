// The ops that rearrange a tensor. They are views, or are built on other ops, so they have no kernels of their own.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <vector>

// clang-format off
#define GRADWELL_SHAPE_METHODS(METHOD, IN_PLACE) \
  METHOD(reshape, (const Shape& shape), (shape), Tensor) \
  METHOD(flatten, (std::int64_t start_dim = 0, std::int64_t end_dim = -1), (start_dim, end_dim), Tensor) \
  METHOD(squeeze, (), (), Tensor) \
  METHOD(squeeze, (const Dims& dims), (dims), Tensor) \
  METHOD(unsqueeze, (std::int64_t dim), (dim), Tensor) \
  METHOD(transpose, (std::int64_t dim0, std::int64_t dim1), (dim0, dim1), Tensor) \
  METHOD(t, (), (), Tensor) \
  METHOD(permute, (const Dims& dims), (dims), Tensor) \
  METHOD(expand, (const Shape& shape), (shape), Tensor) \
  METHOD(narrow, (std::int64_t dim, std::int64_t start, std::int64_t length), (dim, start, length), Tensor) \
  METHOD(slice, (std::int64_t dim, std::int64_t start, std::int64_t end = std::numeric_limits<std::int64_t>::max(), std::int64_t step = 1), (dim, start, end, step), Tensor) \
  METHOD(select, (std::int64_t dim, std::int64_t index), (dim, index), Tensor) \
  METHOD(split, (std::int64_t length, std::int64_t dim = 0), (length, dim), std::vector<Tensor>) \
  METHOD(split, (std::initializer_list<std::int64_t> lengths, std::int64_t dim = 0), (lengths, dim), std::vector<Tensor>) \
  METHOD(split, (const std::vector<std::int64_t>& lengths, std::int64_t dim = 0), (lengths, dim), std::vector<Tensor>) \
  METHOD(chunk, (std::int64_t chunks, std::int64_t dim = 0), (chunks, dim), std::vector<Tensor>) \
  METHOD(unbind, (std::int64_t dim = 0), (dim), std::vector<Tensor>) \
  METHOD(repeat, (const Shape& repeats), (repeats), Tensor) \
  METHOD(tile, (const Shape& repeats), (repeats), Tensor) \
  METHOD(broadcast_to, (const Shape& shape), (shape), Tensor) \
  METHOD(movedim, (const Dims& source, const Dims& destination), (source, destination), Tensor) \
  METHOD(unflatten, (std::int64_t dim, const Shape& sizes), (dim, sizes), Tensor) \
  METHOD(unfold, (std::int64_t dim, std::int64_t size, std::int64_t step), (dim, size, step), Tensor) \
  METHOD(roll, (const Shape& shifts, const Dims& dims = {}), (shifts, dims), Tensor) \
  template <class Counts> METHOD(repeat_interleave, (const Counts& repeats, std::optional<std::int64_t> dim = {}), (repeats, dim), Tensor) \
  template <class Sections> METHOD(tensor_split, (const Sections& sections, std::int64_t dim = 0), (sections, dim), std::vector<Tensor>) \
  METHOD(tensor_split, (std::initializer_list<std::int64_t> indices, std::int64_t dim = 0), (indices, dim), std::vector<Tensor>) \
  METHOD(diagonal, (std::int64_t offset = 0, std::int64_t dim1 = 0, std::int64_t dim2 = 1), (offset, dim1, dim2), Tensor) \
  METHOD(diag_embed, (std::int64_t offset = 0, std::int64_t dim1 = -2, std::int64_t dim2 = -1), (offset, dim1, dim2), Tensor) \
  METHOD(diag, (std::int64_t offset = 0), (offset), Tensor) \
  METHOD(trace, (), (), Tensor<detail::Summed<Element>>) \
  METHOD(flip, (const Dims& dims), (dims), Tensor) \
  METHOD(tril, (std::int64_t diagonal = 0), (diagonal), Tensor) \
  METHOD(triu, (std::int64_t diagonal = 0), (diagonal), Tensor)
// clang-format on
