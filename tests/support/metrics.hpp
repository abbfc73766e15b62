#pragma once

#include <stdexcept>
#include <string>

namespace weft::test {

/// The sum of the samples on a page of metrics whose lines begin with `start`. Throws if none does.
inline double metric(const std::string& page, const std::string& start) {
  std::size_t at = page.find('\n' + start);
  if (at == std::string::npos) throw std::runtime_error("no " + start + " in:\n" + page);
  double sum = 0;
  for (; at != std::string::npos; at = page.find('\n' + start, at + 1)) {
    const std::string line = page.substr(at, page.find('\n', at + 1) - at);
    sum += std::stod(line.substr(line.rfind(' ')));
  }
  return sum;
}

}  // namespace weft::test
