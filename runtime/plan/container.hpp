#pragma once

// The file that holds a plan or a checkpoint: a mark, a version, a FlatBuffer, tensors, and a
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

struct ContainerKind {
  std::string_view noun;
  std::array<char, 8> mark;
  std::uint32_t format;  ///< To write, or the newest to read.
};

/// `builder` is finished. Replaces the file in one step.
void write_container(const std::filesystem::path& file, const ContainerKind& kind,
                     const Builder& builder, std::span<const Array> arrays);

/// Reads a file in order, and never allocates for more than is left of it. Errors do not name it.
class ContainerReader {
 public:
  ContainerReader(const std::filesystem::path& file, const ContainerKind& kind);

  /// Verified. It lives as long as the reader.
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
};

}  // namespace weft::detail
