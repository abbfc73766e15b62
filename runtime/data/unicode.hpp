#pragma once

// The forms in which words are compared, since one word can be written in several ways.

#include <string>
#include <string_view>

namespace weft::data {

/// In Unicode's form NFC: macOS writes an accent as a character of its own, and Windows does not.
/// What is not UTF-8, as a file's name may be, stays as it is.
std::string composed(std::string_view text);

/// The same, with the letter case folded away. Names are compared in this form.
std::string lower_case(std::string_view text);

}  // namespace weft::data
