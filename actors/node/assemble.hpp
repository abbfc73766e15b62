#pragma once

#include <memory>
#include <weft/site.hpp>

#include "actors/core/environment.hpp"
#include "actors/node/jobs/counters.hpp"

namespace weft::actors {

class Credentials;
class Stock;

struct AssembledNode {
  std::shared_ptr<Party> party;
  std::shared_ptr<Stock> stock;
};

/// A node with its actors running, and no peer yet. It costs no thread and no timer, and runs until
/// the party is closed. The surroundings must outlive its actors.
AssembledNode assemble_node(const SiteConfig& config, std::shared_ptr<NodeCounters> counters,
                            Surroundings& surroundings,
                            std::shared_ptr<const Credentials> credentials = {});

}  // namespace weft::actors
