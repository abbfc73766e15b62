#include "actors/node/policy/job_approval.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "actors/node/policy/audit_log.hpp"
#include "actors/node/policy/job_review.hpp"
#include "actors/node/policy/site_catalog.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

using State = ApprovalRequest::State;

/// Whether the owner's terms already decide for every driver: a privacy budget, or releasing
/// anything.
bool has_standing_decision(const PublishedDataset& dataset) {
  return dataset.privacy || dataset.release == Release::anything;
}

/// Why the owner has to approve this very job. Empty if there is no need.
std::string reason_for_review(const JobRequest& job_request, const PublishedDataset& dataset,
                              const Identity& driver) {
  const std::optional<Recipe>& recipe = job_request.recipe;
  if (dataset.privacy && recipe) {
    return "whether rows can be prepared reveals something about them, so with a privacy budget";
  }
  if (dataset.min_rows.value_or(1) > 1 && recipe && singles_out_cells(*recipe)) {
    return "to rename cells or count more as missing could single out a row, so with min_rows";
  }
  if (driver.in_process || std::ranges::count(dataset.trust, driver.name) > 0) return "";
  if (has_standing_decision(dataset)) return "";
  return fmt::format(R"(the driver "{}" is not in the dataset's trust, so)", driver.name);
}

/// The id of an approval request. Approvals are kept for a long time, so the format of the hashed
/// text must never change. The id is long enough that no driver can find two jobs that share one.
std::string request_id(const ApprovalRequest& request, const JobRequest& job_request,
                       const PublishedDataset& dataset) {
  const data::ChosenColumns columns = columns_of(job_request, dataset);
  const nlohmann::json parts{request.driver,
                             request.authenticated,
                             request.dataset,
                             request.fingerprint,
                             job_request.holdout.by_position && job_request.holdout.fraction > 0,
                             columns.label,
                             columns.features,
                             columns.group};
  const std::string text = parts.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return detail::sha256_hex(std::as_bytes(std::span(text))).substr(0, 32);
}

/// The name that the site's driver is likely to have, for the example in an error message.
std::string likely_driver(const SiteConfig& config) {
  if (const auto at = config.join.find('@'); at != std::string::npos) {
    return config.join.substr(0, at);
  }
  return config.tls ? "hub" : "home";
}

}  // namespace

void check_owner_can_decide(const SiteConfig& config) {
  if (!config.state_dir.empty() || !config.trust.empty()) return;
  for (const auto& [name, dataset] : config.datasets) {
    if (!dataset.trust.empty() || dataset.approved || has_standing_decision(dataset)) continue;
    throw Error(fmt::format(
        "no job may run on the dataset \"{}\" until its owner has decided, and this site has no "
        "way to decide.\n"
        "To review each job with `weft review` and `weft approve`, add at the top of the site's "
        "file:\n"
        "  state_dir = \"state\"\n"
        "Or, to let one driver run any job without review, add to the dataset's table:\n"
        "  trust = [\"{}\"]",
        detail::printable(name), detail::printable(likely_driver(config))));
  }
}

Consent::Consent(const JobRequest& job_request, const std::string& name,
                 const PublishedDataset& dataset, const Identity& driver,
                 const std::filesystem::path& state_dir)
    : request_{.driver = driver.name,
               .authenticated = driver.authenticated,
               .dataset = name,
               .fingerprint = job_request.proposal.fingerprint} {
  if (!state_dir.empty()) {
    files_.emplace(state_dir);
    request_.id = request_id(request_, job_request, dataset);
  }
  if (state() == State::rejected) require();

  if (dataset.approved) {
    if (approves(dataset, request_.fingerprint) || approves(dataset, job_request.own_fingerprint)) {
      return;
    }
    throw Unapproved(fmt::format("its owner has not approved this {}, whose fingerprint is {}",
                                 job_request.job != nullptr ? "job" : "survey",
                                 request_.fingerprint));
  }
  const std::string reason = reason_for_review(job_request, dataset, driver);
  needs_review_ = !reason.empty();
  // A spawned node's driver is also its owner, and would wait for itself.
  if (needs_review_ && (!files_ || driver.in_process)) {
    throw Unapproved(
        fmt::format("{} its owner must approve the fingerprint {}", reason, request_.fingerprint));
  }
}

bool Consent::needs_decision() const {
  return needs_review_ && state().value_or(State::pending) == State::pending;
}

bool Consent::is_pending() const {
  return state() == State::pending;
}

void Consent::require() const {
  const std::optional<State> now = state();
  if (now == State::rejected) {
    throw Error(fmt::format("{}, whose fingerprint is {}", rejection_words, request_.fingerprint));
  }
  if (needs_review_ && now != State::approved) {
    throw Error(fmt::format("its owner has not approved the job (request {})", id()));
  }
}

void Consent::ask(const JobRequest& job_request, const PublishedDataset& dataset) const {
  ApprovalRequest request = request_;
  request.time = utc_now();
  request.review = review_of(request, job_request, dataset);
  request.details = details_of(job_request);
  try {
    files_.value().write(request);
  } catch (const Error& error) {
    detail::log(LogLevel::error, error.what());
    throw Error("the site cannot store the job for review; its owner's log says why");
  }
}

std::optional<State> Consent::state() const {
  if (!files_) return {};
  return files_->is_rejected(request_) ? State::rejected : files_->state(id());
}

}  // namespace weft::actors
