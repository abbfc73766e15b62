#pragma once

// Files that are mapped into memory, so that a driver can pass on weights that it has no room for.
// Everything here is thread-safe.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>

namespace weft::detail {

/// A smaller tensor is not worth a page, and is read into memory.
inline constexpr std::size_t least_mapped_bytes = 4096;

/// Maps the first `bytes` bytes of a file, read-only, until the last copy of the pointer is gone.
/// The file may be renamed or removed meanwhile. Throws the cause, without the file's name.
std::shared_ptr<std::byte> map_file(const std::filesystem::path& file, std::size_t bytes);

/// Whether the pointer shares its ownership with one from map_file(). Such memory cannot be
/// written.
bool is_mapped(const std::shared_ptr<std::byte>& memory);

/// Where some bytes lie in a file, and their CRC-32.
struct FileSlice {
  std::filesystem::path file;
  std::uint64_t offset = 0;
  std::uint32_t checksum = 0;
};

/// The slice that these bytes are mapped from, or nothing if they are ordinary memory.
std::optional<FileSlice> slice_of(std::span<const std::byte> bytes);

/// Fills `out` from a slice. Returns false if the file cannot be read, or has other bytes there.
bool read_slice(const FileSlice& slice, std::span<std::byte> out);

/// Calls `read` on all the bytes, in order. Mapped bytes come a block at a time, and leave the
/// process's memory again after each. Throws if their file was changed since it was mapped.
void read_in_blocks(std::span<const std::byte> bytes,
                    const std::function<void(std::span<const std::byte>)>& read);

/// Continues a CRC-32, which starts at 0.
std::uint32_t checksum(std::uint32_t so_far, std::span<const std::byte> bytes);

}  // namespace weft::detail
