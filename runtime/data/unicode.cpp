#include "runtime/data/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace weft::data {
namespace {

std::string mapped(std::string text, int options) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size < 0) return text;
  return {result, result + size};
}

constexpr int nfc = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

}  // namespace

std::string composed(std::string_view text) {
  return mapped(std::string(text), nfc);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return mapped(std::move(lower), nfc | UTF8PROC_CASEFOLD);
}

}  // namespace weft::data
