// weft review, approve and reject: the commands with which a site's owner decides on jobs.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <weft/approvals.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"

namespace weft::cli {
namespace {

using State = ApprovalRequest::State;

std::string_view name_of(State state) {
  if (state == State::pending) return "pending";
  return state == State::approved ? "approved" : "rejected";
}

void say_lines(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::erase(line, '\t');  // Tabs indent JSON, and say() would escape them.
    print_line(line);
  }
}

void print_json(const std::vector<ApprovalRequest>& requests, bool with_details) {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const ApprovalRequest& request : requests) {
    list.push_back({{"id", request.id},
                    {"driver", request.driver},
                    {"dataset", request.dataset},
                    {"state", name_of(request.state)},
                    {"authenticated", request.authenticated},
                    {"fingerprint", request.fingerprint},
                    {"time", request.time},
                    {"review", request.review}});
    if (with_details) list.back()["details"] = request.details;
  }
  std::cout << list.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n';
}

void print_request(const ApprovalRequest& request, const ReviewArguments& arguments) {
  print_line(
      fmt::format("Request {}, asked at {}: {}", request.id, request.time,
                  request.state == State::pending ? "waits for you" : name_of(request.state)));
  print_line("");
  say_lines(request.review);
  print_line("The job's fingerprint, which weft inspect prints for its author too");
  print_line("  " + request.fingerprint);
  if (arguments.details) {
    print_line("");
    say_lines(request.details);
  }
  print_line("");
  const std::string config = arguments.config.string();
  const std::string rest = fmt::format(
      "{} --config {}", request.id, config.find(' ') == std::string::npos ? config : quote(config));
  if (request.state != State::approved) print_line("To let it run:  weft approve " + rest);
  if (request.state == State::pending) print_line("To refuse it:   weft reject " + rest);
  if (request.state == State::approved)
    print_line("To withdraw the approval:  weft reject " + rest);
}

}  // namespace

void run_review(const ReviewArguments& arguments) {
  const Approvals approvals = site_approvals(arguments.config);
  const std::vector<ApprovalRequest> requests =
      arguments.all ? approvals.all() : approvals.pending();
  if (arguments.json) {
    print_json(requests, arguments.details);
  } else if (requests.empty()) {
    print_line(arguments.all ? "no job has been asked for"
                             : "no job waits for you; --all shows those that you have decided");
  } else {
    for (const ApprovalRequest& request : requests) {
      if (&request != &requests.front()) say_lines("\n" + std::string(80, '-') + "\n\n");
      print_request(request, arguments);
    }
  }
  if (!std::cout.flush()) throw Error("cannot write to standard output");
}

void run_approve(const std::string& id, const std::filesystem::path& config) {
  const ApprovalRequest request = approve_job(config, id);
  print_line(fmt::format("approved {}: {} may run this job on {}, until you reject it", request.id,
                         request.driver, quote(request.dataset)));
}

void run_reject(const std::string& id, const std::filesystem::path& config) {
  const ApprovalRequest request = site_approvals(config).reject(id);
  print_line(fmt::format("rejected {}: {} may not run this job on {}", request.id, request.driver,
                         quote(request.dataset)));
}

}  // namespace weft::cli
