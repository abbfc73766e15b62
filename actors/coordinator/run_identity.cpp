#include "actors/coordinator/run_identity.hpp"

#include <fmt/format.h>

#include "runtime/base/digest.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/summary.hpp"
#include "runtime/data/unicode.hpp"
#include "runtime/optim/rule.hpp"
#include "runtime/plan/frozen_weights.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::actors {
namespace {

constexpr std::string_view rows_setting = "number of rows at ";
constexpr const char* holdout_setting = "holdout";
constexpr const char* optimizer_setting = "kind of optimizer";

/// Describes every setting that the job's epsilon depends on.
std::string privacy_of(const Install& install) {
  const auto& privacy = install.method.privacy;
  if (!privacy) return "";
  const Schedule& schedule = install.config.schedule;
  return fmt::format("noise {}, epsilon {} over {} rounds, delta {}, batch {}, epochs {}, steps {}",
                     privacy->noise.value_or(0), privacy->epsilon.value_or(0),
                     install.method.private_rounds, privacy->delta, schedule.batch, schedule.epochs,
                     schedule.steps.value_or(0));
}

/// Hashes only the frozen weights' values, since the model's fingerprint covers names and shapes.
std::string digest_of_frozen(const detail::PlanData& model) {
  const std::vector<bool> frozen = model.frozen();
  std::string digests;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    const std::string hex = frozen[i] ? detail::frozen_digest(model, i).value() : "";
    for (std::size_t at = 0; at < hex.size(); at += 2) {
      digests += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
    }
  }
  return detail::sha256_hex(std::as_bytes(std::span(digests)));
}

std::string describe(const Holdout& holdout) {
  if (holdout.rows == HeldRows::test_split) return "the sites' test splits";
  if (holdout.rows == HeldRows::all) return "all rows";
  if (holdout.fraction == 0) return "none";
  const std::string share = holdout.folds > 0
                                ? fmt::format("fold {} of {}", holdout.fold, holdout.folds)
                                : fmt::format("{}", holdout.fraction);
  return fmt::format(
      "{} of the {}, with seed {}", share,
      holdout.group.empty() ? "rows" : "groups of " + data::lower_case(holdout.group),
      holdout.seed);
}

[[noreturn]] void refuse(std::string_view what) {
  throw Error(fmt::format("cannot resume: the checkpoint is of a job with another {}", what));
}

}  // namespace

RunIdentity::RunIdentity(Install& install, const FederationOptions& options,
                         const std::string& strategy)
    : settings_{{"model", install.config.model.fingerprint()},
                {"set of frozen weights", digest_of_frozen(install.config.model.data())},
                {"loss", install.config.loss.fingerprint()},
                {"dataset", install.config.dataset},
                {"seed", std::to_string(options.seed)},
                {"strategy", strategy},
                {holdout_setting, describe(install.holdout)},
                {"privacy setting", privacy_of(install)},
                {"list of personal weights",
                 fmt::format("{}", fmt::join(install.method.personal, " "))}},
      preparation_(options.preparation),
      holdout_(install.holdout) {
  if (has_lora(install.config.model)) {
    settings_["lora_averaging"] = std::to_string(static_cast<int>(options.lora_averaging));
  }
  if (install.method.keeps_optimizer_state) {
    settings_[optimizer_setting] =
        fmt::format("{}", fmt::join(detail::state_names(install.config.optimizer), " "));
  }
  if (!options.resume) return;
  resume(*options.resume);
  install.holdout = holdout_;
  if (preparation_) install.preparation = data::to_json(*preparation_);
}

void RunIdentity::resume(const Checkpoint& checkpoint) {
  const auto differs = [&](const std::string& name) {
    return settings_.contains(name) && checkpoint.settings.contains(name) &&
           settings_.at(name) != checkpoint.settings.at(name);
  };
  for (const auto& [name, value] : checkpoint.settings) {
    if (name == "privacy setting" && differs(name)) {
      refuse(name +
             ", which covers the noise, the batch, the steps and, with a target epsilon, the "
             "rounds; put them back, or start a new run");
    }
    if (name == optimizer_setting && differs(name)) {
      refuse(name + ", whose state the sites keep; put it back, or start a new run");
    }
    if (name != holdout_setting && differs(name)) refuse(name);
    if (name.starts_with(rows_setting)) settings_[name] = value;
  }
  if (differs(holdout_setting)) {
    refuse(detail::printable(fmt::format("holdout: it had {}, and this job has {}",
                                         checkpoint.settings.at(holdout_setting),
                                         settings_.at(holdout_setting))));
  }
  if (!preparation_) {
    preparation_ = checkpoint.preparation;
  } else if (checkpoint.preparation
                 ? data::to_json(*checkpoint.preparation) != data::to_json(*preparation_)
                 : !checkpoint.is_from_0_1()) {
    refuse("preparation; give the checkpoint's own, or none");
  }
  holdout_.by_position = checkpoint.holdout_by_position || checkpoint.is_from_0_1();
  latest_digests_ = counted_digests_ = checkpoint.data_digests;
}

void RunIdentity::record_in(Checkpoint& checkpoint) const {
  checkpoint.settings = settings_;
  checkpoint.preparation = preparation_;
  checkpoint.data_digests = counted_digests_;
  checkpoint.holdout_by_position = holdout_.by_position;
}

void RunIdentity::check_rows(const std::string& site, std::int64_t rows) {
  const std::string& first =
      settings_.try_emplace(std::string(rows_setting) + site, std::to_string(rows)).first->second;
  if (first == std::to_string(rows)) return;
  throw Error(fmt::format("it has {} rows, and the epsilon of this job rests on the {} that it had",
                          rows, first));
}

void RunIdentity::note_data(const std::string& site, const std::string& digest) {
  if (digest.empty()) return;
  const std::string& first = counted_digests_.try_emplace(site, digest).first->second;
  if (digest != first && holdout_.by_position && holdout_.fraction > 0 && holdout_.group.empty()) {
    throw Error(
        "its rows have changed, and this run began in Weft 0.1, which held rows out by their "
        "positions; put the rows back as they were, or start a new run");
  }
  latest_digests_[site] = digest;
}

bool RunIdentity::take_change(const std::string& site) {
  const auto latest = latest_digests_.find(site);
  if (latest == latest_digests_.end() || latest->second == counted_digests_[site]) return false;
  counted_digests_[site] = latest->second;
  detail::log(LogLevel::warning,
              fmt::format("the data at {} has changed since its last update", site));
  return true;
}

}  // namespace weft::actors
