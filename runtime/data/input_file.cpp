#include "runtime/data/input_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>
#include <weft/error.hpp>

#include "runtime/base/text.hpp"
#include "runtime/data/formats.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft::data {
namespace {

constexpr std::size_t block = std::size_t{1} << 18U;
constexpr std::size_t max_text_bytes = std::size_t{1} << 30U;

/// Converts `bytes` to UTF-8 and appends them to `text`. An incomplete last character stays in
/// `bytes`. Returns false at an invalid character.
bool convert(iconv_t converter, std::string& bytes, std::string& text) {
  std::string out(block, '\0');
  char* in = bytes.data();
  std::size_t left = bytes.size();
  int error = E2BIG;
  while (error == E2BIG) {
    char* next = out.data();
    std::size_t room = out.size();
    error = iconv(converter, &in, &left, &next, &room) == SIZE_MAX ? errno : 0;
    text.append(out.data(), next);
  }
  bytes.erase(0, bytes.size() - left);
  return error == 0 || error == EINVAL;
}

/// `after_return` carries from one block to the next whether the last character was '\r'.
void unify_line_ends(std::string& text, bool& after_return) {
  std::size_t size = 0;
  for (const char c : text) {
    if (c != '\n' || !after_return) text[size++] = c == '\r' ? '\n' : c;
    after_return = c == '\r';
  }
  text.resize(size);
}

}  // namespace

Input::Input(std::filesystem::path file)
    : path_(std::move(file)), plain_(nullptr, std::fclose), gzip_(nullptr, gzclose) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (descriptor < 0) fail_errno();
  plain_.reset(fdopen(descriptor, "rb"));
  if (!plain_) {
    close(descriptor);
    fail_errno();
  }
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_errno();
  if (S_ISDIR(status.st_mode)) fail("it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail("it is a pipe or a device, not a regular file");
  file_size_ = static_cast<std::uint64_t>(status.st_size);
  read_start();

  // A safetensors file starts with a length, which may happen to look like gzip's magic bytes.
  if (start_.starts_with("\x1f\x8b") && !is_safetensors(start_)) {
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) fail_errno();
    plain_.reset();
    lseek(copy, 0, SEEK_SET);
    gzip_.reset(gzdopen(copy, "rb"));
    if (!gzip_) {
      close(copy);
      fail_errno();
    }
    gzbuffer(gzip_.get(), block / 4);
    read_start();
  }
  if (start_.empty()) fail("it is empty");
}

void Input::read_start() {
  start_.resize(512);
  start_.resize(read_some(std::as_writable_bytes(std::span(start_))));
  seek(0);
}

void Input::seek(std::uint64_t position) {
  if (position == position_) return;
  const auto offset = static_cast<off_t>(position);
  if (gzip_ ? gzseek(gzip_.get(), offset, SEEK_SET) < 0
            : fseeko(plain_.get(), offset, SEEK_SET) < 0) {
    fail_errno();
  }
  position_ = position;
}

std::size_t Input::read_some(std::span<std::byte> out) {
  std::size_t count = 0;
  if (gzip_) {
    count = gzfread(out.data(), 1, out.size(), gzip_.get());
    int status = Z_OK;
    const std::string_view message = gzerror(gzip_.get(), &status);
    if (status == Z_BUF_ERROR) fail("it is truncated: its gzip stream ends early");
    if (status != Z_OK) {
      // zlib puts its own name for the file first.
      fail(fmt::format("its gzip stream is damaged:{}", message.substr(message.rfind(':') + 1)));
    }
  } else {
    count = std::fread(out.data(), 1, out.size(), plain_.get());
    if (std::ferror(plain_.get()) != 0) fail_errno();
  }
  position_ += count;
  return count;
}

void Input::read(std::span<std::byte> out) {
  if (read_some(out) < out.size()) {
    fail(fmt::format("it is truncated: it ends after {} bytes", position_));
  }
}

std::string Input::read_text(std::size_t count) {
  std::string text;
  while (text.size() < count) {
    const std::size_t done = text.size();
    text.resize(std::min(count, done + block));
    read(std::as_writable_bytes(std::span(text)).subspan(done));
  }
  return text;
}

std::string Input::read_rest() {
  std::string text;
  std::string part(block, '\0');
  while (const std::size_t count = read_some(std::as_writable_bytes(std::span(part)))) {
    check_text_size();
    text.append(part, 0, count);
  }
  return text;
}

std::string Input::read_all_text(const std::string& encoding) {
  std::string text;
  read_text_blocks(encoding, [&](std::string_view part) {
    text += part;
    return true;
  });
  return text;
}

void Input::read_text_blocks(const std::string& encoding,
                             const std::function<bool(std::string_view)>& visit) {
  constexpr std::string_view advice = "export it as CSV or plain text";
  // Other binary files are detected below, by a byte that is not valid text.
  if (start_.starts_with("%PDF-") || file_size_ > max_text_bytes) refuse_binary(advice);
  const std::string_view marked = marked_encoding(start_);
  const std::string name = marked.empty() ? encoding : std::string(marked);
  iconv_t opened = iconv_open("UTF-8", name.c_str());
  if (reinterpret_cast<std::intptr_t>(opened) == -1) fail("there is no encoding " + quote(name));
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);

  seek(0);
  std::string bytes;
  std::string text;
  std::ptrdiff_t line = 1;
  bool after_return = false;
  for (bool is_first = true, is_last = false; !is_last; is_first = false) {
    const std::size_t kept = bytes.size();
    bytes.resize(kept + block);
    const std::size_t count = read_some(std::as_writable_bytes(std::span(bytes)).subspan(kept));
    bytes.resize(kept + count);
    is_last = count < block;
    check_text_size();
    text.clear();
    const bool valid = convert(converter.get(), bytes, text) && (!is_last || bytes.empty());
    if (is_first && text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    unify_line_ends(text, after_return);
    const std::size_t null = text.find('\0');
    line += std::ranges::count(std::string_view(text).substr(0, null), '\n');
    if (!valid || null != std::string::npos) {
      if (is_first) refuse_binary(advice);
      fail(fmt::format(
          R"(line {} is not {} text; save it as UTF-8, or set encoding, as to "windows-1252" or "UTF-16")",
          line, name));
    }
    if (!visit(text)) return;
  }
}

void Input::check_text_size() const {
  if (std::max(file_size_, position_) > max_text_bytes)
    fail("it is over 1 GiB, the limit for text");
}

void Input::refuse_binary(std::string_view advice) const {
  if (const std::string_view format = binary_format(start_, path_); !format.empty()) {
    fail(fmt::format("it is {}; {}", format, advice));
  }
}

void Input::expect_remaining(std::uint64_t count) {
  const std::uint64_t from = position_;
  std::uint64_t found = file_size_ - std::min(from, file_size_);
  if (gzip_) {
    std::vector<std::byte> scratch(block);
    while (position_ - from <= count && read_some(scratch) > 0) {
    }
    found = position_ - from;
    seek(from);
  }
  if (found < count) {
    fail(fmt::format("it is truncated: its header promises {} bytes of data, and {} follow", count,
                     found));
  }
  if (found > count) {
    fail(fmt::format("it has extra bytes after the {} bytes of data that its header promises",
                     count));
  }
}

void Input::fail(std::string_view cause) const {
  throw Error(detail::printable(fmt::format("cannot read {}: {}", path_.string(), cause)));
}

void Input::fail_errno() const {
  fail(std::generic_category().message(errno));
}

std::string_view marked_encoding(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xFF\xFE\0\0"sv) || start.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return "UTF-16";
  return start.starts_with("\xEF\xBB\xBF") ? "UTF-8" : "";
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 200;
  return fmt::format("\"{}{}\"", text.substr(0, longest), text.size() > longest ? "..." : "");
}

}  // namespace weft::data
