#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace weft::job {

/// The name that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> nearest(std::string_view word,
                                        const std::vector<std::string_view>& names);

}  // namespace weft::job
