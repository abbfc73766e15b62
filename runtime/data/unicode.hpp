#pragma once

// The forms in which words are compared, since one word can be written in several ways.

#include <string>
#include <string_view>

namespace weft::data {

/// Normalises to Unicode NFC, since macOS writes an accent as a separate character and Windows does
/// not. Text that is not UTF-8, as a file name may be, is returned unchanged.
std::string composed(std::string_view text);

/// Normalises to NFC and folds the letter case. Names are compared in this form.
std::string lower_case(std::string_view text);

}  // namespace weft::data
