#include "apps/cli/commands.hpp"

namespace weft::cli {

void add_evaluate(CLI::App& /*app*/) {}

}  // namespace weft::cli
