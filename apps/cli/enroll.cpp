#include "apps/cli/commands.hpp"

namespace weft::cli {

void add_enroll(CLI::App& /*app*/) {}

}  // namespace weft::cli
