#include "runtime/base/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>
#include <weft/error.hpp>

namespace weft::detail {
namespace {

struct Mapping {
  std::filesystem::path file;
  std::byte* start = nullptr;
  std::size_t bytes = 0;
  int descriptor = -1;
  struct stat status{};  ///< When it was mapped.

  void check_unchanged() const {
    struct stat now{};
    // Over NFS, fstat fails once another machine has removed the file.
    if (fstat(descriptor, &now) == 0 && now.st_size == status.st_size &&
        now.st_mtim.tv_sec == status.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == status.st_mtim.tv_nsec) {
      return;
    }
    throw Error(file.string() + " was changed while it was in use");
  }
};

struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, Mapping, std::greater<>> by_start;
};

// Never destroyed, since a Plan may have static lifetime.
Mappings& mappings() {
  static auto* const only = new Mappings;
  return *only;
}

std::optional<Mapping> mapping_of(std::span<const std::byte> bytes) {
  const std::scoped_lock lock(mappings().mutex);
  const auto found = mappings().by_start.lower_bound(bytes.data());
  if (found == mappings().by_start.end() ||
      !std::less()(bytes.data(), found->first + found->second.bytes)) {
    return {};
  }
  return found->second;
}

struct Unmap {
  void operator()(std::byte* start) const {
    const std::scoped_lock lock(mappings().mutex);
    const auto entry = mappings().by_start.extract(start);
    munmap(start, entry.mapped().bytes);
    close(entry.mapped().descriptor);
  }
};

}  // namespace

std::shared_ptr<std::byte> map_file(const std::filesystem::path& file, std::size_t bytes) {
  Mapping mapping{std::filesystem::absolute(file), nullptr, bytes,
                  open(file.c_str(), O_RDONLY | O_CLOEXEC)};
  void* start = MAP_FAILED;
  if (mapping.descriptor >= 0 && fstat(mapping.descriptor, &mapping.status) == 0) {
    start = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, mapping.descriptor, 0);
  }
  if (start == MAP_FAILED) {
    const int error = errno;
    if (mapping.descriptor >= 0) close(mapping.descriptor);
    throw Error(std::generic_category().message(error));
  }
  mapping.start = static_cast<std::byte*>(start);
  const std::scoped_lock lock(mappings().mutex);
  mappings().by_start.emplace(mapping.start, mapping);
  return {mapping.start, Unmap()};
}

bool is_mapped(const std::shared_ptr<std::byte>& memory) {
  return std::get_deleter<Unmap>(memory) != nullptr;
}

std::optional<FileSlice> slice_of(std::span<const std::byte> bytes) {
  const std::optional<Mapping> mapping = mapping_of(bytes);
  if (!mapping) return {};
  return FileSlice{mapping->file, static_cast<std::uint64_t>(bytes.data() - mapping->start),
                   checksum(0, bytes)};
}

bool read_slice(const FileSlice& slice, std::span<std::byte> out) {
  // Opening a pipe would wait for ever.
  if (std::error_code ignored; !std::filesystem::is_regular_file(slice.file, ignored)) return false;
  std::ifstream in(slice.file, std::ios::binary);
  in.seekg(static_cast<std::streamoff>(slice.offset));
  return in.read(reinterpret_cast<char*>(out.data()), std::ssize(out)) &&
         checksum(0, out) == slice.checksum;
}

void read_in_blocks(std::span<const std::byte> bytes,
                    const std::function<void(std::span<const std::byte>)>& read) {
  const std::optional<Mapping> mapping = mapping_of(bytes);
  if (!mapping) return read(bytes);
  constexpr std::size_t block_bytes = std::size_t{4} << 20;
  // Reading a page also maps its neighbours, up to the size of a huge page.
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  while (!bytes.empty()) {
    mapping->check_unchanged();
    const auto block = bytes.first(std::min(block_bytes, bytes.size()));
    read(block);
    const auto offset = static_cast<std::size_t>(block.data() - mapping->start);
    const std::size_t first = offset / huge_page * huge_page;
    const std::size_t end = std::min(mapping->bytes, offset + block.size() + huge_page);
    madvise(mapping->start + first, end - first, MADV_DONTNEED);
    bytes = bytes.subspan(block.size());
  }
}

std::uint32_t checksum(std::uint32_t so_far, std::span<const std::byte> bytes) {
  if (bytes.empty()) return so_far;  // To zlib, a null pointer means "start again".
  read_in_blocks(bytes, [&](std::span<const std::byte> block) {
    so_far = static_cast<std::uint32_t>(
        crc32_z(so_far, reinterpret_cast<const Bytef*>(block.data()), block.size()));
  });
  return so_far;
}

}  // namespace weft::detail
