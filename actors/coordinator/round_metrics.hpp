#pragma once

// The Prometheus metrics of a federation.

#include <weft/federation.hpp>

namespace weft::actors {

/// Records the start of a job that has completed `round` rounds. `report` says which parameters get
/// a gradient.
void record_job(const BackwardReport& report, std::int64_t round);
/// Records a successful round. `change` is the norm of the round's change to the parameters.
void record_round(const RoundResult& result, std::optional<double> change);
void record_failure(const RoundResult& result);

}  // namespace weft::actors
