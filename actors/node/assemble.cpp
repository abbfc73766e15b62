#include "actors/node/assemble.hpp"

#include <set>
#include <utility>

#include "actors/core/actor_ids.hpp"
#include "actors/node/autograd_engine.hpp"
#include "actors/node/tensor_store.hpp"
#include "actors/node/worker.hpp"

namespace weft::actors {

AssembledNode assemble_node(const SiteConfig& config, std::shared_ptr<NodeCounters> counters,
                            Surroundings& surroundings,
                            std::shared_ptr<const Credentials> credentials) {
  check_name(config.name, Role::node);
  auto party = std::make_shared<Party>(Identity{config.name, Role::node});

  // The store keeps these two, and lets go of the party when that is closed.
  Streams::Hire hire = [party, &surroundings,
                        hired = std::set{config.device}](Device device) mutable {
    if (!hired.insert(device).second) return;
    surroundings.start(party, worker_of(device),
                       std::make_unique<Worker>(party->identity().name, device), Lane::compute);
  };
  const Exchange::Dial dial = [party, &surroundings](const Introduce& request) {
    surroundings.link(party, request.partner, request.address,
                      [party, ticket = request.ticket](std::string failure) {
                        party->post(gate, pack(0, Dialled{ticket, std::move(failure)}));
                      });
  };

  // What can fail comes first, so that no actor is left running.
  auto worker = std::make_unique<Worker>(config);
  ServedModels models(config);
  const auto stock = std::make_shared<Stock>(Shelf(config, models.offers()));
  auto store = std::make_unique<TensorStore>(config, stock, std::move(counters), std::move(hire),
                                             config.direct ? dial : nullptr,
                                             signer_for(std::move(credentials)));

  surroundings.start(party, worker_of(config.device), std::move(worker), Lane::compute);
  surroundings.start(party, engine, std::make_unique<Engine>(config.name, std::move(models)),
                     Lane::compute);
  surroundings.start(party, gate, std::move(store), Lane::messaging);
  return {party, stock};
}

}  // namespace weft::actors
