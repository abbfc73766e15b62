#include "actors/driver/status_reporter.hpp"

#include <utility>

#include "actors/messages/status.hpp"

namespace weft::actors {

using Health = SiteStatus::Health;

StatusReporter::StatusReporter(Conversation conversation, Status own,
                               const NodeRegistry& node_registry, const JobRegistry& job_registry,
                               std::shared_ptr<Connection> observer)
    : conversation_(conversation),
      node_registry_(node_registry),
      job_registry_(job_registry),
      observer_(std::move(observer)),
      status_(std::move(own)) {}

void StatusReporter::receive(Envelope envelope, Outbox& out) {
  if (!observer_) return;
  const auto* lost = envelope.as<PeerLost>();
  if (envelope.as<Nudge>() != nullptr) {
    ask(out);
  } else if (const auto entry = awaited_.extract(lost != nullptr ? lost->peer : envelope.from)) {
    SiteStatus& site = status_.sites[entry.mapped()];
    site.health = Health::up;
    if (lost != nullptr) site = {site.name, Health::lost, site.address, 0, lost->reason};
    if (const auto* catalogue = envelope.as<Catalogue>()) {
      site.device = catalogue->device;
      for (const Offer& offer : catalogue->offers) {
        if (offer.listing.kind == Listing::Kind::dataset)
          site.datasets.push_back(offer.listing.name);
      }
    }
  } else {
    return;
  }
  if (awaited_.empty()) finish(out);
}

void StatusReporter::ask(Outbox& out) {
  deadline_ = out.now() + answer_timeout;
  for (const NodeRegistry::Entry& entry : node_registry_.latest()) {
    if (!entry.loss) {
      awaited_[entry.peer] = status_.sites.size();
      out.send(entry.peer, conversation_, Describe{});
    }
    status_.sites.push_back({entry.node.name(), entry.loss ? Health::lost : Health::silent,
                             entry.address, seconds(out.now() - entry.since),
                             entry.loss.value_or("")});
    status_.sites.back().certificate_expiry = entry.certificate_expiry;
    status_.sites.back().certificate_overdue = entry.certificate_overdue;
  }
}

void StatusReporter::finish(Outbox& out) {
  deadline_ = never;
  out.quit();
  status_.jobs = job_registry_.read();
  const auto observer = std::exchange(observer_, {});
  try {
    observer->send(pack_status(status_));
  } catch (const Error& error) {
    observer->close(error.what());
  }
}

}  // namespace weft::actors
