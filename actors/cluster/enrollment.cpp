#include <optional>
#include <utility>
#include <weft/cluster.hpp>
#include <weft/enrollment.hpp>

#include "actors/cluster/runtime.hpp"
#include "actors/enrollment/proofs.hpp"
#include "actors/enrollment/registrar.hpp"
#include "actors/enrollment/renewer.hpp"

namespace weft {
namespace {

/// A signer's answer holds a revocation list, which may be long.
constexpr actors::ClientLimits renewal_limits{.connections = 64,
                                              .connections_each = 4,
                                              .request_bytes = max_request_bytes,
                                              .idle = std::chrono::minutes(1)};
constexpr actors::ClientLimits applicant_limits{.connections = 64,
                                                .connections_each = 16,
                                                .request_bytes = actors::max_application_bytes,
                                                .idle = std::chrono::seconds(10),
                                                .requests = 1};

}  // namespace

struct Enrollment::State {
  State(std::shared_ptr<actors::Runtime> owner, const EnrollmentOptions& options)
      : runtime(std::move(owner)), registrar(runtime->security().credentials(), options) {}

  std::shared_ptr<actors::Runtime> runtime;
  actors::Registrar registrar;
  std::optional<actors::Renewer> renewer;
};

Enrollment::Enrollment(Cluster& cluster, const EnrollmentOptions& options) {
  const auto credentials = cluster.runtime()->security().credentials();
  if (!credentials) return;
  state_ = std::make_unique<State>(cluster.runtime(), options);
  actors::Registrar& registrar = state_->registrar;
  if (!registrar.authority().empty()) {
    state_->renewer.emplace(
        credentials,
        [&registrar, credentials](const std::stop_token&) {
          return registrar.renew(actors::make_renewal(*credentials));
        },
        options.on_message);
  }
  state_->runtime->start_service(
      actors::Service::certificates,
      {.answer = [&registrar](const auto& client,
                              auto query) { return registrar.answer(client, query); },
       .limits = renewal_limits,
       .applicants_authority = registrar.authority(),
       .applicant_limits = applicant_limits});
}

Enrollment::~Enrollment() {
  if (state_) state_->runtime->stop_service(actors::Service::certificates);
}

}  // namespace weft
