#include "runtime/autograd/names.hpp"

namespace weft::detail {

std::vector<std::string> unique_names(std::span<const Cell* const> parameters) {
  std::vector<std::string> names;
  for (const Cell* cell : parameters) names.push_back(cell->leaf->name);
  return names;
}

}  // namespace weft::detail
