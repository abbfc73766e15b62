#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <weft/dtype.hpp>
#include <weft/shape.hpp>

#include "kernels/backend.hpp"

namespace weft::detail {

/// The dtype and shape of a value, which are known without computing it.
struct Spec {
  DType dtype = DType::float32;
  Shape shape;

  /// Throws unless the type exists, no length is negative, and the size is far from overflowing.
  void check() const;
  std::int64_t count() const { return shape.numel(); }
  std::size_t bytes() const { return static_cast<std::size_t>(count()) * size_of(dtype); }

  friend bool operator==(const Spec&, const Spec&) = default;
};

/// "float32[64, 10]".
std::string to_string(const Spec& spec);

/// A computed value: dense, row-major, and never written once it is shared. An Array does not
/// record its back end, so its holder must know that. Arrays in messages and file readers are on
/// the CPU.
struct Array {
  Spec spec;
  kernels::Memory memory;

  /// Allocates uninitialised memory. Throws if the spec is invalid.
  static Array allocate(const Spec& spec, kernels::Backend& backend = kernels::cpu_backend());

  template <class T = void>
  T* data() const {
    return static_cast<T*>(static_cast<void*>(memory.get()));
  }
  /// Whether the memory may be overwritten: nothing else holds it, and it is not a mapped file.
  bool is_writable() const;

  /// For the CPU's memory only.
  std::span<std::byte> bytes() const { return {memory.get(), spec.bytes()}; }
};

/// Copy an array from CPU memory to a back end, and back. For the CPU back end, the result shares
/// the array's memory.
Array upload(const Array& array, kernels::Backend& backend);
Array download(const Array& array, kernels::Backend& backend);

/// Sets each element of a bool array from a file, peer or user to 0 or 1, as the kernels assume.
void normalize_bools(const Array& array);

/// Whether a CPU array has no NaN and no infinity.
bool all_finite(const Array& array);

}  // namespace weft::detail
