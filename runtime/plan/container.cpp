#include "runtime/plan/container.hpp"

#include <fmt/core.h>

#include <bit>
#include <weft/version.hpp>

#include "runtime/base/file.hpp"
#include "runtime/base/mapped_file.hpp"

namespace weft::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "the header is written as it lies");

struct Header {
  std::array<char, 8> mark{};
  std::uint32_t format = 0;
  std::uint32_t buffer_size = 0;
};

}  // namespace

void write_container(const std::filesystem::path& file, const ContainerKind& kind,
                     const Builder& builder, std::span<const Array> arrays) {
  const Header header{kind.mark, kind.format, builder.GetSize()};
  std::vector<std::span<const std::byte>> parts{
      std::as_bytes(std::span(&header, 1)),
      std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()))};
  for (const Array& array : arrays) parts.emplace_back(array.bytes());
  std::uint32_t sum = 0;
  for (const auto part : parts) sum = checksum(sum, part);
  parts.emplace_back(std::as_bytes(std::span(&sum, 1)));
  replace_file(file, parts);
}

ContainerReader::ContainerReader(const std::filesystem::path& file, const ContainerKind& kind,
                                 Storage storage) {
  std::error_code error;
  left_ = std::filesystem::file_size(file, error);
  if (error) throw Error(error.message());
  in_.open(file, std::ios::binary);
  if (!in_) throw Error(std::generic_category().message(errno));

  Header header;
  read(std::as_writable_bytes(std::span(&header, 1)));
  if (header.mark != kind.mark) throw Error(fmt::format("it is not a Weft {}", kind.noun));
  if (header.format < 1 || header.format > kind.format) {
    throw Error(fmt::format("it has format {}, and Weft {} reads format {}{}", header.format,
                            version(), kind.format, kind.format > 1 ? " and older" : ""));
  }
  buffer_ = read(Spec{DType::uint8, {header.buffer_size}});
  if (storage == Storage::mapped)
    mapping_ = map_file(file, left_ + sizeof header + header.buffer_size);
}

Array ContainerReader::read(const Spec& spec) {
  if (!spec.shape.is_fixed()) throw Error("it is damaged: a tensor has no size");
  expect(spec.bytes());
  // A tensor of bools may have to be changed.
  if (mapping_ && spec.bytes() >= least_mapped_bytes && spec.dtype != DType::boolean) {
    const auto offset = static_cast<std::size_t>(in_.tellg());
    if (offset % size_of(spec.dtype) == 0) {
      Array mapped{spec, {mapping_, mapping_.get() + offset}};
      in_.seekg(static_cast<std::streamoff>(spec.bytes()), std::ios::cur);
      left_ -= spec.bytes();
      sum_ = checksum(sum_, mapped.bytes());
      return mapped;
    }
  }
  Array array = Array::allocate(spec);
  read(array.bytes());
  normalize_bools(array);
  return array;
}

void ContainerReader::finish() {
  const std::uint32_t sum = sum_;
  std::uint32_t stored = 0;
  read(std::as_writable_bytes(std::span(&stored, 1)));
  if (stored != sum || left_ != 0) throw Error("it is damaged: its checksum does not match");
}

void ContainerReader::read(std::span<std::byte> out) {
  expect(out.size());
  if (!in_.read(reinterpret_cast<char*>(out.data()), std::ssize(out))) throw Error("a read failed");
  left_ -= out.size();
  sum_ = checksum(sum_, out);
}

void ContainerReader::expect(std::size_t bytes) const {
  if (bytes > left_)
    throw Error(fmt::format("it is truncated, by {} bytes or more", bytes - left_));
}

}  // namespace weft::detail
