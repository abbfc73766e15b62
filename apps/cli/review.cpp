// weft review, approve and reject: the commands with which a site's owner decides on jobs.

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <weft/approvals.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

struct ReviewArguments {
  std::filesystem::path config;  ///< A site's file.
  bool json = false;
  bool all = false;      ///< Also the requests that have been decided.
  bool details = false;  ///< Also every setting and op.
};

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

/// The requests whose ids are longer than `id` and begin with it, if it has at least 8 digits.
std::vector<ApprovalRequest> abbreviated_by(const std::string& id, const Approvals& approvals) {
  constexpr std::size_t least_digits = 8;
  constexpr std::size_t all_digits = 32;
  if (id.size() < least_digits || id.size() >= all_digits) return {};
  std::vector<ApprovalRequest> matches = approvals.all();
  std::erase_if(matches, [&](const ApprovalRequest& each) { return !each.id.starts_with(id); });
  return matches;
}

void run_approve(const std::string& id, const std::filesystem::path& config) {
  // A coordinator can compute ids, and can push a pending request out with others.
  if (!abbreviated_by(id, site_approvals(config)).empty()) {
    throw Error(
        "an approval needs all 32 digits of the id that you have reviewed, since a coordinator "
        "could make another job whose id begins alike");
  }
  const ApprovalRequest request = approve_job(config, id);
  print_line(fmt::format("approved {}: {} may run this job on {}, until you reject it", request.id,
                         request.driver, quote(request.dataset)));
}

void run_reject(const std::string& id, const std::filesystem::path& config) {
  const Approvals approvals = site_approvals(config);
  const std::vector<ApprovalRequest> matches = abbreviated_by(id, approvals);
  if (matches.size() > 1) {
    throw Error(
        fmt::format("the ids of {} requests begin with {}; give more digits", matches.size(), id));
  }
  const ApprovalRequest request = approvals.reject(matches.empty() ? id : matches.front().id);
  print_line(fmt::format("rejected {}: {} may not run this job on {}", request.id, request.driver,
                         quote(request.dataset)));
}

/// Adds the subcommand `weft approve` or `weft reject`.
void add_decision(CLI::App& app, const std::string& name, const std::string& help,
                  void (*run)(const std::string&, const std::filesystem::path&)) {
  const auto id = std::make_shared<std::string>();
  const auto config = std::make_shared<std::filesystem::path>();
  CLI::App& command = *app.add_subcommand(name, help);
  add_text(command, "ID", "", *id, "Of a request, from weft review")->required();
  add_text(command, "--config", "SITE.toml", *config, "The site's file")->required();
  command.footer(R"(The site needs no restart. The decision is recorded in its audit log, and lasts
until you change it.

Example:
  weft )" + name +
                 " 5d41402abc4b2a76b9719d911017c592 --config site.toml");
  command.callback([=] { run(*id, *config); });
}

}  // namespace

void add_review(CLI::App& app) {
  const auto arguments = std::make_shared<ReviewArguments>();
  CLI::App& review = *app.add_subcommand("review", "Show the jobs that wait for a site's owner");
  add_text(review, "--config", "SITE.toml", arguments->config, "The site's file")->required();
  review.add_flag("--all", arguments->all, "Also those that are approved or rejected");
  review.add_flag("--details", arguments->details, "Also every setting and op");
  review.add_flag("--json", arguments->json, "Print one JSON list");
  review.footer(R"(Says who asks, what would run on which columns, what would leave the site, and
what protects it. Run it at the site, as the site's user.

Example:
  weft review --config site.toml)");
  review.callback([arguments] { run_review(*arguments); });

  add_decision(app, "approve", "Let a job run on a site's data", run_approve);
  add_decision(app, "reject", "Refuse a job, or withdraw its approval", run_reject);
}

}  // namespace weft::cli
