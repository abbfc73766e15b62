#pragma once

#include <memory>
#include <weft/site.hpp>

#include "actors/core/environment.hpp"
#include "actors/node/jobs/counters.hpp"

namespace weft::actors {

class Credentials;
class SharedCatalog;

struct AssembledNode {
  std::shared_ptr<Router> router;
  std::shared_ptr<SharedCatalog> shared_catalog;
};

/// A node with its actors running, and no peer yet. It costs no thread and no timer, and runs until
/// the party is closed. The surroundings must outlive its actors.
AssembledNode assemble_node(const SiteConfig& config, std::shared_ptr<NodeCounters> counters,
                            Environment& environment,
                            std::shared_ptr<const Credentials> credentials = {});

}  // namespace weft::actors
