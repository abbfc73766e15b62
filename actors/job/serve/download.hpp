#pragma once

#include <functional>

#include "actors/job/serve/request_codec.hpp"

namespace weft::job {

/// Sends a request to the coordinator, and returns its answer.
using AskCoordinator = std::function<RequestAnswer(const WireBytes& request)>;

/// Copies the run that the connection has open into `out`. Whatever the coordinator answers, this
/// writes nothing outside `out`, and replaces nothing in it. If it throws, `out` is as it was.
void download_run(const AskCoordinator& ask, const std::filesystem::path& out);

}  // namespace weft::job
