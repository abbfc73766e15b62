#include <fmt/format.h>

#include <weft/onnx.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/saved_model.hpp"

namespace weft::cli {

void run_export(const ExportArguments& arguments) {
  // This also keeps a run's own files from being replaced.
  if (!is_onnx(arguments.out)) throw Error("--out must end in .onnx");
  std::error_code ignored;
  if (std::filesystem::equivalent(arguments.model, arguments.out, ignored)) {
    throw Error(
        fmt::format("--out would replace {}; choose another file", arguments.model.string()));
  }
  const auto [model, info] = load_usable_model(arguments.model);
  save_onnx(arguments.out, model, info.preparation);
  say(fmt::format("wrote {}", arguments.out.string()));
}

}  // namespace weft::cli
