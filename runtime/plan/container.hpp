#pragma once

// The file format of plans and checkpoints: magic bytes, a version, a FlatBuffer, tensors, and a
// checksum. docs/formats.md gives the layout.

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string_view>

#include "runtime/base/verify_flatbuffer.hpp"
#include "runtime/plan/codec.hpp"

namespace weft::detail {

/// Identifies one kind of file: its name in error messages, its magic bytes and its format version.
struct ContainerKind {
  std::string_view noun;
  std::array<char, 8> mark;
  std::uint32_t format;  ///< The version to write, or the newest version that can be read.
};

/// Writes the file, and replaces any old one atomically. `builder` must be finished.
void write_container(const std::filesystem::path& file, const ContainerKind& kind,
                     const Builder& builder, std::span<const Array> arrays);

/// Where the tensors of a file are kept: in the process's memory, or mapped from the file.
enum class Storage : std::uint8_t { memory, mapped };

/// Reads such a file from start to end, and never allocates more than the bytes left in it. Its
/// errors do not name the file.
class ContainerReader {
 public:
  ContainerReader(const std::filesystem::path& file, const ContainerKind& kind,
                  Storage storage = Storage::memory);

  /// The FlatBuffer's root table, which lives as long as the reader. Throws if verification fails.
  template <class Table>
  const Table& root() const {
    const auto* table = verified<Table>({buffer_.data<std::uint8_t>(), buffer_.spec.bytes()});
    if (table == nullptr) throw Error("it is damaged: its contents cannot be read");
    return *table;
  }

  /// The next tensor.
  Array read(const Spec& spec);
  /// Throws unless the right checksum follows, and nothing else.
  void finish();

 private:
  void read(std::span<std::byte> out);
  void expect(std::size_t bytes) const;

  std::ifstream in_;
  std::size_t left_ = 0;
  std::uint32_t sum_ = 0;
  Array buffer_;
  kernels::Memory mapping_;  ///< Null unless the tensors are mapped.
};

}  // namespace weft::detail
