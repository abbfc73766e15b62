#include <fmt/core.h>

#include <weft/privacy.hpp>

#include "apps/cli/commands.hpp"
#include "apps/cli/console.hpp"

namespace weft::cli {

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

}  // namespace weft::cli
