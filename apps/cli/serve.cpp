#include "apps/cli/commands.hpp"

namespace weft::cli {

void add_serve(CLI::App& /*app*/) {}

}  // namespace weft::cli
