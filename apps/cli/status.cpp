#include <fmt/chrono.h>
#include <fmt/format.h>

#include <weft/cluster.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

struct StatusArguments {
  std::string address;
  std::optional<std::filesystem::path> config;
  TlsFiles tls;
  bool insecure = false;
};

std::string span_of(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 48 * 3600) return fmt::format("{:.0f} h", seconds / 3600);
  return fmt::format("{:.0f} days", seconds / (24 * 3600));
}

std::string health_of(const SiteStatus& site) {
  if (site.health == SiteStatus::Health::silent) return "does not answer";
  if (site.health == SiteStatus::Health::up) return "up for " + span_of(site.seconds);
  return fmt::format("lost {} ago: {}", span_of(site.seconds), site.reason);
}

std::string progress_of(const JobStatus& job) {
  if (job.round == 0 && !job.awaiting_approval.empty()) return "waiting for approval";
  std::string text = fmt::format("round {}", job.round);
  if (job.rounds > 0) text += fmt::format(" of {}", job.rounds);
  text += fmt::format(" ({:.0f}% of it done)", job.progress * 100);
  if (job.loss) text += fmt::format(", last loss {:.4g}", *job.loss);
  return text;
}

void show(const JobStatus& job) {
  print_line("");
  print_line(fmt::format("job on {}: {}", job.dataset, progress_of(job)));
  std::map<std::string, std::string> sites = job.outcomes;
  for (const auto& [site, request] : job.awaiting_approval) {
    sites[site] = "waits for its owner's approval of request " + request;
  }
  Rows rows;
  for (const auto& [site, state] : sites) rows.push_back({"", site, state});
  print_table(rows);
}

/// Prints a warning if the certificate of a Status or a SiteStatus is overdue.
void show_expiry(const auto& status) {
  using namespace std::chrono;
  const std::string& holder = status.name;
  const std::optional<sys_seconds> expiry = status.certificate_expiry;
  const sys_seconds now = floor<seconds>(system_clock::now());
  if (!expiry || now < status.certificate_overdue) return;
  const seconds left = *expiry - now;
  const std::string date =
      fmt::format("{:%F %TZ}", fmt::gmtime(expiry->time_since_epoch().count()));
  print_line(left <= seconds(0)
                 ? fmt::format("the certificate of {} expired at {}; renew it", holder, date)
                 : fmt::format("the certificate of {} expires in {}, at {}; renew it", holder,
                               span_of(static_cast<double>(left.count())), date));
}

void run_status(const StatusArguments& arguments) {
  ClusterOptions options =
      arguments.config ? load_link_options(*arguments.config) : ClusterOptions();
  options.tls = override_tls(options.tls, arguments.tls);
  options.insecure = options.insecure || arguments.insecure;
  const Status status = ask_status(arguments.address, options);

  print_line(fmt::format("{} at {}", status.name, arguments.address));
  Rows rows{{"site", "address", "device", "datasets", "health"}};
  for (const SiteStatus& site : status.sites) {
    rows.push_back({site.name, site.address, site.device,
                    fmt::format("{}", fmt::join(site.datasets, ",")), health_of(site)});
  }
  print_table(status.sites.empty() ? Rows{{"no site has joined"}} : rows);
  if (!status.drivers.empty())
    print_line(fmt::format("driven by {}", fmt::join(status.drivers, ", ")));
  show_expiry(status);
  for (const SiteStatus& site : status.sites) show_expiry(site);
  for (const JobStatus& job : status.jobs) show(job);
}

}  // namespace

void add_status(CLI::App& app) {
  const auto arguments = std::make_shared<StatusArguments>();
  CLI::App& status = *app.add_subcommand("status", "Show a coordinator's sites and its job");
  CLI::Option* address =
      add_text(status, "ADDRESS", "", arguments->address, "HOST:PORT of a coordinator or a node");
  add_text(status, "--to", "HOST:PORT", arguments->address, "The same as ADDRESS")
      ->excludes(address);
  add_text(status, "--config", "FILE.toml", arguments->config, "A job, or a file with a key tls");
  add_security(status, arguments->tls, arguments->insecure);
  status.footer(R"(Over TLS it takes any certificate but a site's.

Examples:
  weft status localhost:7700 --config job.toml
  weft status hub.example.org:7700 --tls-ca ca.pem --tls-cert ada.pem --tls-key ada.key)");
  status.callback([arguments] {
    if (arguments->address.empty()) throw CLI::RequiredError("ADDRESS");
    run_status(*arguments);
  });
}

}  // namespace weft::cli
