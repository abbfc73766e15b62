#include "actors/node/assemble.hpp"

#include <set>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "actors/node/autograd_engine.hpp"
#include "actors/node/tensor_store.hpp"
#include "actors/node/worker.hpp"

namespace weft::actors {

AssembledNode assemble_node(const SiteConfig& config, std::shared_ptr<NodeCounters> counters,
                            Environment& environment,
                            std::shared_ptr<const Credentials> credentials) {
  check_name(config.name, Role::node);
  auto router = std::make_shared<Router>(Identity{config.name, Role::node});

  // The tensor store keeps these callbacks. They hold the router until it is closed.
  Streams::StartWorker start_worker = [router, &environment,
                                       started = std::set{config.device}](Device device) mutable {
    if (!started.insert(device).second) return;
    environment.start(router, worker_of(device),
                      std::make_unique<Worker>(router->identity().name, device),
                      ThreadPool::compute);
  };
  Stages::Start start_stage = [router, &environment](const auto& make) {
    const ActorId id = router->new_actor();
    environment.start(router, id, make(id), ThreadPool::compute);
    return id;
  };
  const TensorExchange::Dial dial = [router, &environment](const Introduce& request) {
    environment.link(router, request.partner, request.address,
                     [router, ticket = request.ticket](std::string failure) {
                       router->post(front_actor, pack(0, Dialled{ticket, std::move(failure)}));
                     });
  };

  // Construct everything that can throw before starting any actor, so that none is left running.
  auto worker = std::make_unique<Worker>(config);
  ServedModels models(config);
  const auto shared_catalog = std::make_shared<SharedCatalog>(SiteCatalog(config, models.offers()));
  auto store = std::make_unique<TensorStore>(
      config, shared_catalog, std::move(counters), std::move(start_worker), std::move(start_stage),
      config.direct ? dial : nullptr, signer_for(std::move(credentials)));

  environment.start(router, worker_of(config.device), std::move(worker), ThreadPool::compute);
  environment.start(router, engine,
                    std::make_unique<AutogradEngine>(config.name, std::move(models)),
                    ThreadPool::compute);
  environment.start(router, front_actor, std::move(store), ThreadPool::messaging);
  return {router, shared_catalog};
}

}  // namespace weft::actors
