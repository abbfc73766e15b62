#pragma once

#include <memory>
#include <weft/site.hpp>

#include "actors/core/environment.hpp"
#include "actors/node/jobs/counters.hpp"

namespace weft::actors {

class Credentials;
class SharedCatalog;

/// The handles to a running node: its router, and the catalog of what it publishes.
struct AssembledNode {
  std::shared_ptr<Router> router;
  std::shared_ptr<SharedCatalog> shared_catalog;
};

/// Creates a node and starts its actors, with no peer yet. The node needs no thread or timer of its
/// own, and runs until its router is closed. `environment` must outlive the actors.
AssembledNode assemble_node(const SiteConfig& config, std::shared_ptr<NodeCounters> counters,
                            Environment& environment,
                            std::shared_ptr<const Credentials> credentials = {});

}  // namespace weft::actors
