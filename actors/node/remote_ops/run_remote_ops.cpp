#include "actors/node/remote_ops/run_remote_ops.hpp"

#include <utility>
#include <vector>

#include "runtime/ir/commit.hpp"

namespace weft::actors {

Computed run_remote_ops(Envelope& request, kernels::Backend& backend, const std::string& place) {
  if (const auto* unreadable = request.as<Unreadable>()) throw Error(unreadable->reason);
  if (const auto* copy = request.as<Copy>()) {
    if (copy->to_device) return {{{upload(copy->arrays.at(0), backend)}}};
    backend.synchronize();
    return copy->arrays.empty() ? Computed() : Computed{{{download(copy->arrays[0], backend)}}};
  }
  auto& arrays = std::get<Compute>(request.message).inputs;
  std::vector<detail::Slot> inputs;
  inputs.reserve(arrays.size());
  for (detail::Array& array : arrays) inputs.push_back({std::move(array)});
  const detail::InterpretedProgram interpreted(std::move(*request.attachments.program));
  detail::Interpreter interpreter(interpreted, backend, std::move(inputs), place);
  detail::run_with_commits(interpreter);
  return {interpreter.outputs(), interpreter.first_fault()};
}

}  // namespace weft::actors
