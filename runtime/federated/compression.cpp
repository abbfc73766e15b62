#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <weft/compression.hpp>
#include <weft/ops.hpp>

#include "runtime/base/range_checks.hpp"
#include "runtime/data/encoding.hpp"
#include "runtime/tensor/access.hpp"

namespace weft {
namespace {

using namespace detail;

constexpr std::size_t run_length = 256;
constexpr double levels = 127;  // On each side of zero.

/// Packs integers into a uint8 tensor, since tensors have no type of their width.
template <class Word>
Tensor as_bytes(const std::vector<Word>& words) {
  return from_bytes(std::as_bytes(std::span(words)), DType::uint8, {words.size() * sizeof(Word)});
}

Array part(const std::vector<Tensor>& parts, std::size_t index, DType dtype, std::size_t count) {
  const Spec wanted{dtype, {count}};
  if (index < parts.size() && spec_of(parts[index]) == wanted) return fetch(parts[index]);
  throw Error(fmt::format("part {} of a compressed tensor is not {}", index, to_string(wanted)));
}

template <class Word>
std::vector<Word> words_of(const std::vector<Tensor>& parts, std::size_t index, std::size_t count) {
  const Array bytes = part(parts, index, DType::uint8, count * sizeof(Word));
  std::vector<Word> words(count);
  std::ranges::copy(bytes.bytes(), std::as_writable_bytes(std::span(words)).begin());
  return words;
}

float largest(std::span<const float> values) {
  float most = 0;
  for (const float value : values) most = std::max(most, std::abs(value));
  return most;
}

// IEEE 754 binary16, for magnitudes of at most 1. The smallest exponent, -14, serves the subnormal
// numbers too, and a mantissa that rounds up carries into the exponent by itself.

std::uint16_t to_half(float value) {
  const int exponent = value == 0 ? -14 : std::max(std::ilogb(value), -14);
  const long mantissa = std::lrint(std::ldexp(std::abs(value), 10 - exponent));
  return static_cast<std::uint16_t>((value < 0 ? 0x8000 : 0) + (exponent + 14) * 1024 + mantissa);
}

}  // namespace

std::vector<Tensor> Float16Compressor::compress(const Tensor& change) const {
  const std::vector<float> values = change.values<float>();
  const float scale = largest(values);
  std::vector<std::uint16_t> halves(values.size());
  for (std::size_t i = 0; scale > 0 && i < values.size(); ++i)
    halves[i] = to_half(values[i] / scale);
  return {tensor(std::vector{scale}), as_bytes(halves)};
}

Tensor Float16Compressor::expand(const std::vector<Tensor>& parts, std::int64_t count) const {
  const float scale = *part(parts, 0, DType::float32, 1).data<float>();
  std::vector<float> values;
  for (const auto bits : words_of<std::uint16_t>(parts, 1, static_cast<std::size_t>(count))) {
    values.push_back(data::from_half(bits) * scale);
  }
  return tensor(values);
}

std::vector<Tensor> Int8Compressor::compress(const Tensor& change) const {
  const std::vector<float> values = change.values<float>();
  std::vector<float> scales;
  std::vector<std::int8_t> codes(values.size());
  for (std::size_t first = 0; first < values.size(); first += run_length) {
    const auto run = std::span(values).subspan(first, std::min(run_length, values.size() - first));
    const float scale = scales.emplace_back(largest(run));
    for (std::size_t i = 0; scale > 0 && i < run.size(); ++i) {
      codes[first + i] = static_cast<std::int8_t>(std::lrint(run[i] / scale * levels));
    }
  }
  return {tensor(scales), as_bytes(codes)};
}

Tensor Int8Compressor::expand(const std::vector<Tensor>& parts, std::int64_t count) const {
  const auto codes = words_of<std::int8_t>(parts, 1, static_cast<std::size_t>(count));
  const Array scales = part(parts, 0, DType::float32, (codes.size() + run_length - 1) / run_length);
  std::vector<float> values(codes.size());
  for (std::size_t i = 0; i < codes.size(); ++i) {
    values[i] = static_cast<float>(codes[i] / levels * scales.data<float>()[i / run_length]);
  }
  return tensor(values);
}

TopKCompressor::TopKCompressor(double fraction) : fraction_(share(fraction, "top_k: fraction")) {}

std::int64_t TopKCompressor::kept_of(std::int64_t count) const {
  if (count > std::numeric_limits<std::uint32_t>::max()) {
    throw Error("top_k takes tensors of fewer than 2^32 elements");
  }
  return share_of(fraction_, count);
}

std::vector<Tensor> TopKCompressor::compress(const Tensor& change) const {
  const std::vector<float> values = change.values<float>();
  const std::int64_t kept = kept_of(std::ssize(values));
  std::vector<std::uint32_t> indices(values.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::nth_element(indices, indices.begin() + kept, {}, [&](std::uint32_t index) {
    return std::pair(-std::abs(values[index]), index);
  });
  indices.resize(static_cast<std::size_t>(kept));
  std::ranges::sort(indices);
  std::vector<float> chosen;
  chosen.reserve(indices.size());
  for (const std::uint32_t index : indices) chosen.push_back(values[index]);
  return {tensor(chosen), as_bytes(indices)};
}

Tensor TopKCompressor::expand(const std::vector<Tensor>& parts, std::int64_t count) const {
  const auto indices = words_of<std::uint32_t>(parts, 1, static_cast<std::size_t>(kept_of(count)));
  const Array chosen = part(parts, 0, DType::float32, indices.size());
  std::vector<float> values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] >= values.size()) {
      throw Error(fmt::format("it names element {} of a tensor of {}", indices[i], count));
    }
    values[indices[i]] = chosen.data<float>()[i];
  }
  return tensor(values);
}

}  // namespace weft
