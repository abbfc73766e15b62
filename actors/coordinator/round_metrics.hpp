#pragma once

// What a federation tells Prometheus.

#include <weft/federation.hpp>

namespace weft::actors {

/// A job begins after `round`. Its plans can reach what `report` says.
void record_job(const BackwardReport& report, std::int64_t round);
/// `change` is the norm of what it did to the parameters.
void record_round(const RoundResult& result, double change);
void record_failure(const RoundResult& result);

}  // namespace weft::actors
