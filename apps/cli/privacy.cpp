#include <fmt/core.h>

#include <weft/privacy.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"
#include "apps/cli/flags.hpp"

namespace weft::cli {
namespace {

struct PrivacyArguments {
  std::optional<double> noise;
  std::optional<double> epsilon;  ///< A target epsilon, for which the noise is computed.
  double sample_rate = 0;
  std::int64_t steps = 0;
  double delta = 1e-5;
  std::optional<std::filesystem::path> ledger;
  bool json = false;
};

void run_privacy(const PrivacyArguments& arguments) {
  const auto& [given_noise, target, sample_rate, steps, delta, ledger, json] = arguments;
  if (!given_noise && !target && (!ledger || steps != 0 || sample_rate != 0)) {
    throw Error("give --noise or --epsilon, or --ledger alone; see weft privacy --help");
  }
  PrivacyAccountant accountant =
      ledger ? PrivacyAccountant::from_ledger(*ledger) : PrivacyAccountant();
  const auto noise = target ? noise_for({*target, delta}, sample_rate, steps) : given_noise;
  if (noise) accountant.add(*noise, sample_rate, steps);
  const double epsilon = accountant.epsilon(delta);
  if (json) {
    print_line(fmt::format(R"({{"epsilon": {}, "delta": {}{}}})", epsilon, delta,
                           noise ? fmt::format(R"(, "noise": {})", *noise) : ""));
  } else {
    print_line(fmt::format("epsilon {:.4g} at delta {:g}{}", epsilon, delta,
                           noise ? fmt::format(", with noise {:.5g}", *noise) : ""));
  }
}

}  // namespace

void add_privacy(CLI::App& app) {
  const auto arguments = std::make_shared<PrivacyArguments>();
  CLI::App& command =
      *app.add_subcommand("privacy", "Compute the epsilon of DP-SGD, or the noise for one");
  auto* noise = command.add_option("--noise", arguments->noise, "As a multiple of the clip");
  auto* target = command.add_option("--epsilon", arguments->epsilon, "Find the noise for this");
  auto* rate = command.add_option("--sample-rate", arguments->sample_rate,
                                  "The batch size divided by the number of rows");
  auto* steps = command.add_option("--steps", arguments->steps, "Of all rounds together");
  command.add_option("--delta", arguments->delta, "(default: 1e-5)");
  auto* ledger =
      add_text(command, "--ledger", "FILE", arguments->ledger, "Start from what a site has spent");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  noise->needs(rate, steps);
  target->needs(rate, steps)->excludes(noise, ledger);
  command.footer(R"(Examples:
  weft privacy --noise 1.5 --sample-rate 0.04 --steps 2250 --delta 1e-5
  weft privacy --epsilon 3 --sample-rate 0.04 --steps 2250 --json
  weft privacy --ledger /var/lib/weft/privacy/patients.json)");
  command.callback([arguments] { run_privacy(*arguments); });
}

}  // namespace weft::cli
