// NumPy's format: magic bytes, a version, a length, a Python dictionary of that length, then the
// elements.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "runtime/data/formats.hpp"

namespace weft::data {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::uint64_t longest_npy_header = 65535;

struct NpyType {
  std::string_view code;
  Number number;
};
constexpr auto npy_types = std::to_array<NpyType>({
    {"b1", Number::boolean},
    {"u1", Number::u8},
    {"u2", Number::u16},
    {"u4", Number::u32},
    {"u8", Number::u64},
    {"i1", Number::i8},
    {"i2", Number::i16},
    {"i4", Number::i32},
    {"i8", Number::i64},
    {"f2", Number::f16},
    {"f4", Number::f32},
    {"f8", Number::f64},
});

/// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class Dictionary {
 public:
  Dictionary(std::string_view text, const Input& input) : rest_(text), input_(input) {}

  Stored parse() {
    std::optional<Encoding> encoding;
    std::optional<bool> column_major;
    std::optional<std::vector<std::int64_t>> lengths;
    list("{", "}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr" && !encoding) {
        encoding = type();
      } else if (key == "fortran_order" && !column_major) {
        column_major = boolean();
      } else if (key == "shape" && !lengths) {
        lengths.emplace();
        list("(", ")", [&] { lengths->push_back(length()); });
      } else {
        input_.fail("its NPY header has an unknown or repeated key " + quote(key));
      }
    });
    skip_space();
    if (!rest_.empty()) unexpected("the end");
    if (!encoding || !column_major || !lengths) {
      input_.fail("its NPY header lacks one of descr, fortran_order and shape");
    }
    return {.encoding = *encoding, .lengths = *lengths, .column_major = *column_major};
  }

 private:
  [[noreturn]] void unexpected(std::string_view wanted) const {
    input_.fail(fmt::format("its NPY header is malformed: expected {} at {}", wanted,
                            quote(rest_.substr(0, 20))));
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected(token);
  }

  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!accept(close)) {
      item();
      if (accept(",")) continue;
      expect(close);
      break;
    }
  }

  std::string_view string() {
    const char* const delimiter = accept("'") ? "'" : "\"";
    if (*delimiter == '"' && !accept(delimiter)) unexpected("a string");
    const std::string_view text = rest_.substr(0, rest_.find(delimiter));
    rest_.remove_prefix(text.size());
    expect(delimiter);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) unexpected("True or False");
    return false;
  }

  std::int64_t length() {
    skip_space();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc()) unexpected("a length");
    rest_ = {end, rest_.end()};
    accept("L");  // Python 2 wrote this suffix on long integers.
    return value;
  }

  Encoding type() {
    if (accept("["))
      input_.fail("it holds records with named fields; save a plain array of numbers");
    const std::string_view descr = string();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* const found = std::ranges::find(npy_types, code, &NpyType::code);
    if (found == npy_types.end()) {
      input_.fail(
          fmt::format("its type {} is not bool, an integer or a float of up to 64 bits; "
                      "convert it with astype",
                      quote(descr)));
    }
    return {found->number, descr.starts_with('>')};
  }

  std::string_view rest_;
  const Input& input_;
};

}  // namespace

bool is_npy(std::string_view start) {
  return start.starts_with(npy_magic);
}

Stored read_npy_header(Input& input) {
  input.seek(npy_magic.size());
  const std::uint64_t major = read_unsigned(input, 1);
  const std::uint64_t minor = read_unsigned(input, 1);
  if (major < 1 || major > 3 || minor != 0) {
    input.fail(fmt::format("it is NPY version {}.{}, and Weft reads 1.0 to 3.0", major, minor));
  }
  const std::uint64_t length = read_unsigned(input, major == 1 ? 2 : 4);
  if (length > longest_npy_header) {
    input.fail(fmt::format("its NPY header claims {} bytes, over the limit of {}", length,
                           longest_npy_header));
  }
  const std::string text = input.read_text(length);
  Stored stored = Dictionary(text, input).parse();
  stored.offset = input.position();
  input.expect_remaining(stored_bytes(stored, input));
  return stored;
}

std::string npy_header(const detail::Spec& spec) {
  std::string lengths;
  for (const Dim& length : spec.shape) lengths += (lengths.empty() ? "" : ", ") + to_string(length);
  if (spec.shape.rank() == 1) lengths += ',';
  if (spec.dtype == DType::bfloat16) throw Error("NPY has no bfloat16; convert it to float32");
  std::string text = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
      size_of(spec.dtype) == 1 ? '|' : '<',
      std::ranges::find(npy_types, number_of(spec.dtype), &NpyType::number)->code, lengths);
  // The elements start at a multiple of 64 bytes, counting the magic bytes, the version and the
  // two-byte length.
  text.append(63 - (npy_magic.size() + 4 + text.size()) % 64, ' ');
  text += '\n';
  return std::string(npy_magic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace weft::data
