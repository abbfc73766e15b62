#pragma once

#include <memory>
#include <weft/federation.hpp>

#include "actors/messages/training.hpp"

namespace weft::actors {

/// The options' strategy, or FedAvg if they have none.
std::shared_ptr<Strategy> strategy_of(const FederationOptions& options);

/// Builds the Install message that a federation sends each site, without the job's id. Throws if
/// the options are out of range, or do not fit the model.
Install installation(const TrainingConfig& config, const FederationOptions& options);

}  // namespace weft::actors
