#include "actors/node/policy/approval_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>
#include <weft/error.hpp>

#include "runtime/base/digest.hpp"
#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::actors {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using State = ApprovalRequest::State;

constexpr int version = 1;
/// While a decision is being written a request has two files, and the state that comes first here
/// wins.
constexpr std::array by_precedence{State::rejected, State::approved, State::pending};

std::string extension_of(State state) {
  if (state == State::pending) return ".pending";
  return state == State::approved ? ".approved" : ".rejected";
}

void remove_file(const fs::path& file) {
  std::error_code error;
  fs::remove(file, error);
  if (error) throw Error(fmt::format("cannot remove {}: {}", file.string(), error.message()));
}

}  // namespace

std::string to_json(const ApprovalRequest& request) {
  const Json json{{"weft_approval", version},
                  {"driver", request.driver},
                  {"authenticated", request.authenticated},
                  {"dataset", request.dataset},
                  {"fingerprint", request.fingerprint},
                  {"time", request.time},
                  {"review", request.review},
                  {"details", request.details}};
  return json.dump(1, '\t', false, Json::error_handler_t::replace) + '\n';
}

ApprovalRequest read_approval_request(std::string_view text) {
  try {
    const Json json = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
      if (depth > 8) throw Error("it nests over 8 deep");
      return true;
    });
    if (const Json& found = json.at("weft_approval"); found != version) {
      throw Error(fmt::format("it is of version {:.20}, and this Weft reads version {}",
                              found.dump(), version));
    }
    return {.driver = json.at("driver"),
            .authenticated = json.at("authenticated"),
            .dataset = json.at("dataset"),
            .fingerprint = json.at("fingerprint"),
            .time = json.at("time"),
            .review = json.at("review"),
            .details = json.at("details")};
  } catch (const Json::exception& error) {
    throw Error(detail::printable(fmt::format("it is damaged: {:.300}", error.what())));
  }
}

std::optional<State> ApprovalFiles::state(const std::string& id) const {
  // A decision is written before the older file is removed. A scan that overlaps both steps may
  // find neither file, and a second scan then finds the decision.
  for (int scan = 0; scan < 2; ++scan) {
    for (const State state : by_precedence) {
      std::error_code ignored;
      if (fs::exists(file(id, state), ignored)) return state;
    }
  }
  return {};
}

bool ApprovalFiles::is_rejected(const ApprovalRequest& request) const {
  std::error_code ignored;
  return fs::exists(rejection_file(request), ignored);
}

std::vector<std::string> ApprovalFiles::ids(State state) const {
  std::vector<std::pair<fs::file_time_type, std::string>> found;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
    const std::string id = entry.path().stem();
    if (entry.path().extension() != extension_of(state) || this->state(id) != state) continue;
    std::error_code ignored;
    found.emplace_back(entry.last_write_time(ignored), id);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Error(fmt::format("cannot read {}: {}", folder_.string(), error.message()));
  }
  std::ranges::sort(found, std::greater());
  std::vector<std::string> ids;
  ids.reserve(found.size());
  for (auto& [time, id] : found) ids.push_back(std::move(id));
  return ids;
}

ApprovalRequest ApprovalFiles::read(const std::string& id, State state) const {
  data::Input input(file(id, state));
  const std::string text = input.read_rest();
  try {
    ApprovalRequest request = read_approval_request(text);
    request.id = id;
    request.state = state;
    return request;
  } catch (const Error& error) {
    input.fail(error.what());
  }
}

void ApprovalFiles::write(const ApprovalRequest& request) const {
  detail::make_private_folder(folder_);
  if (request.state == State::rejected) {
    detail::replace_file(rejection_file(request), {}, detail::Readers::owner);
  }
  const std::string text = to_json(request);
  detail::replace_file(file(request.id, request.state), {std::as_bytes(std::span(text))},
                       detail::Readers::owner);
  if (request.state == State::pending) {
    const std::vector<std::string> pending = ids(State::pending);
    for (std::size_t i = max_pending; i < pending.size(); ++i) {
      remove_file(file(pending[i], State::pending));
    }
    return;
  }
  for (const State other : by_precedence) {
    if (other != request.state) remove_file(file(request.id, other));
  }
  if (request.state == State::approved) remove_file(rejection_file(request));
}

fs::path ApprovalFiles::rejection_file(const ApprovalRequest& request) const {
  const std::string job =
      Json{request.driver, request.authenticated, request.dataset, request.fingerprint}.dump(
          -1, ' ', true, Json::error_handler_t::replace);
  return folder_ / (detail::sha256_hex(std::as_bytes(std::span(job))) + ".rejected-job");
}

fs::path ApprovalFiles::file(const std::string& id, State state) const {
  return folder_ / (id + extension_of(state));
}

}  // namespace weft::actors
