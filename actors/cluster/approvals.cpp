#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <weft/approvals.hpp>

#include "actors/node/policy/approval_files.hpp"
#include "actors/node/policy/audit_log.hpp"
#include "runtime/base/text.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using State = ApprovalRequest::State;

std::vector<ApprovalRequest> read_requests(const fs::path& state_dir,
                                           const std::vector<State>& states) {
  if (state_dir.empty()) return {};
  const actors::ApprovalFiles files(state_dir);
  std::vector<ApprovalRequest> requests;
  for (const State state : states) {
    for (const std::string& id : files.ids(state)) {
      try {
        requests.push_back(files.read(id, state));
      } catch (const Error&) {
        if (files.state(id) == state) throw;  // Otherwise it has just been decided, or removed.
      }
    }
  }
  return requests;
}

/// Whether two requests are for the same job. Such requests differ in the columns that they read.
bool is_same_job(const ApprovalRequest& a, const ApprovalRequest& b) {
  return a.driver == b.driver && a.authenticated == b.authenticated && a.dataset == b.dataset &&
         a.fingerprint == b.fingerprint;
}

ApprovalRequest find_request(const Approvals& approvals, const actors::ApprovalFiles& files,
                             const std::string& id, State decision) {
  if (!id.empty() && id.find_first_not_of("0123456789abcdef") == std::string::npos) {
    if (const auto state = files.state(id)) return files.read(id, *state);
  }
  std::vector<ApprovalRequest> matches = approvals.all();
  std::erase_if(matches, [&](const ApprovalRequest& other) { return other.fingerprint != id; });
  if (matches.empty()) {
    throw Error(detail::printable(fmt::format(
        R"(this site has no request "{:.80}"; weft review lists those that it has)", id)));
  }
  const ApprovalRequest& first = matches.front();  // Pending requests come first.
  if (matches.size() == 1) return first;
  // A rejection covers every request of a job, and an approval only the one that is pending.
  const bool is_one_job = std::ranges::all_of(
      matches, [&](const ApprovalRequest& other) { return is_same_job(other, first); });
  const auto pending = std::ranges::count(matches, State::pending, &ApprovalRequest::state);
  if (is_one_job && (decision == State::rejected || pending == 1)) return first;
  throw Error(fmt::format("{} requests have that fingerprint; weft review --all lists their ids",
                          matches.size()));
}

/// Throws unless this process runs as the site's user. The site could not read files that another
/// user writes, even if that user is root.
void check_user(const fs::path& state_dir) {
  struct stat status{};
  if (::stat((state_dir / "approvals").c_str(), &status) != 0 || status.st_uid == ::geteuid()) {
    return;
  }
  throw Error(fmt::format("{} belongs to another user; run this as the site's, with sudo -u '#{}'",
                          state_dir.string(), status.st_uid));
}

ApprovalRequest decide(const fs::path& state_dir, const std::string& id, State state) {
  if (state_dir.empty()) throw Error("a site without a state_dir has no job to approve or reject");
  check_user(state_dir);
  const actors::ApprovalFiles files(state_dir);
  ApprovalRequest request = find_request(Approvals(state_dir), files, id, state);
  const actors::Identity driver{request.driver, actors::Role::driver, request.authenticated};
  actors::append_to_audit_log(state_dir, &driver,
                              {.event = state == State::approved ? "approved" : "rejected",
                               .what = "job",
                               .datasets = {request.dataset},
                               .fingerprint = request.fingerprint,
                               .request = request.id});
  request.state = state;
  files.write(request);
  if (state == State::approved) return request;
  for (ApprovalRequest other : Approvals(state_dir).all()) {
    if (!is_same_job(other, request) || other.state == State::rejected) continue;
    other.state = State::rejected;
    files.write(other);
  }
  return request;
}

}  // namespace

std::vector<ApprovalRequest> Approvals::pending() const {
  return read_requests(state_dir_, {State::pending});
}

std::vector<ApprovalRequest> Approvals::all() const {
  return read_requests(state_dir_, {State::pending, State::approved, State::rejected});
}

ApprovalRequest Approvals::approve(const std::string& id) const {
  return decide(state_dir_, id, State::approved);
}

ApprovalRequest Approvals::reject(const std::string& id) const {
  return decide(state_dir_, id, State::rejected);
}

}  // namespace weft
