#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct gzFile_s;

namespace weft::data {

/// Reads a regular file, and decompresses it if it is gzip. Every failure throws an Error that
/// names the file.
class Input {
 public:
  explicit Input(std::filesystem::path file);

  /// The first 512 bytes, which tell the format.
  std::string_view start() const { return start_; }
  std::uint64_t position() const { return position_; }
  bool is_gzip() const { return gzip_ != nullptr; }

  /// Going back in a gzip file unpacks it again from its start.
  void seek(std::uint64_t position);
  void read(std::span<std::byte> out);
  /// Reads exactly `count` bytes. The string grows as they arrive, so `count` may be untrusted.
  std::string read_text(std::size_t count);
  /// Reads the rest of the file. Throws if the file is over 1 GiB.
  std::string read_rest();
  /// The whole file as UTF-8, without a byte-order mark and with '\n' for each line's end.
  /// `encoding` is iconv's name for how it was saved, unless a byte-order mark tells.
  std::string read_all_text(const std::string& encoding);
  /// Like read_all_text, but passes the text to `visit` in blocks of whole characters, until
  /// `visit` returns false.
  void read_text_blocks(const std::string& encoding,
                        const std::function<bool(std::string_view)>& visit);
  /// Throws, with the format's name and `advice`, if the file is of a binary format that is known.
  void refuse_binary(std::string_view advice) const;

  /// Throws unless exactly `count` bytes are left. Call it before allocating the size that a header
  /// declares. It decompresses the rest of a gzip file, which also tests the checksum.
  void expect_remaining(std::uint64_t count);

  [[noreturn]] void fail(std::string_view cause) const;

 private:
  /// Returns the number of bytes read, which is less than `out.size()` only at the end of the file.
  std::size_t read_some(std::span<std::byte> out);
  void read_start();
  void check_text_size() const;
  [[noreturn]] void fail_errno() const;

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> plain_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzip_;
  std::uint64_t file_size_ = 0;
  std::uint64_t position_ = 0;
  std::string start_;
};

/// iconv's name for the encoding whose byte-order mark a file starts with, or nothing.
std::string_view marked_encoding(std::string_view start);

/// Text from a file, in quotes and cut to a length that suits a message.
std::string quote(std::string_view text);

}  // namespace weft::data
