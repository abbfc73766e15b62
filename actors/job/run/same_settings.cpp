#include "actors/job/run/same_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_files.hpp"
#include "runtime/base/digest.hpp"

namespace weft::job {
namespace {

using Digests = std::map<std::string, std::string>;

constexpr std::string_view setting_note = "setting/";

bool may_change(std::string_view key) {
  constexpr std::array keys{"federation.rounds",   "federation.patience",
                            "federation.deadline", "federation.sites",
                            "federation.quorum",   "parallel.rounds",
                            "parallel.nodes",      "parallel.patience",
                            "simulate.in_process", "parallel.checkpoint_seconds",
                            "evaluate.baselines",  "evaluate.early_stopping"};
  return key.starts_with("coordinator.") || std::ranges::count(keys, key) > 0;
}

/// A value without the folders of its paths. Data files may move: Python's are in a new temporary
/// folder each time.
std::string without_folders(const std::string& value) {
  std::string out;
  for (const char c : value) {
    if (c == '/') {
      out.resize(out.rfind('"') + 1);
    } else {
      out += c;
    }
  }
  return out;
}

Digests digests_of(const std::vector<std::pair<std::string, std::string>>& settings,
                   const JobConfig& job) {
  Digests digests;
  for (const auto& [key, value] : settings) {
    const bool is_simulated = key.starts_with("simulate.");
    if (may_change(key) || (is_simulated && !job.simulation) || (key == "seed" && value == "0"))
      continue;
    const bool has_data =
        is_simulated || key.starts_with("evaluate.") || key.starts_with("parallel.");
    const std::string text = has_data ? without_folders(value) : value;
    constexpr std::size_t digits = 16;
    digests[key] = detail::sha256_hex(std::as_bytes(std::span(text))).substr(0, digits);
  }
  return digests;
}

Digests digests_of(const JobConfig& job) {
  const Setting& top = job.source.value();
  Digests digests = digests_of(top.flattened(), job);
  const auto note_plan = [&](const Setting& table) {
    const auto file = table.is_table() ? table.find("file") : std::nullopt;
    const Plan* plan = file ? file->object<Plan>() : nullptr;
    if (plan != nullptr) digests[table.name()] = plan->fingerprint();
  };
  note_plan(top["model"]);
  note_plan(top["train"]["loss"]);
  return digests;
}

}  // namespace

void note_settings(const JobConfig& job, Checkpoint& checkpoint) {
  for (const auto& [key, digest] : digests_of(job)) {
    checkpoint.notes[std::string(setting_note) + key] = digest;
  }
}

std::optional<Checkpoint> peek_checkpoint(const std::filesystem::path& folder) {
  for (const std::string& name :
       {checkpoint_name + std::string(staged_suffix), std::string(checkpoint_name),
        std::string(previous_checkpoint_name)}) {
    if (!std::filesystem::is_regular_file(folder / name)) continue;
    try {
      return Checkpoint::map(folder / name);
    } catch (const Error&) {
      return {};  // RunFolder reports it, with advice.
    }
  }
  return {};
}

void check_same_settings(const JobConfig& job, const std::filesystem::path& folder) {
  const std::optional<Checkpoint> checkpoint = peek_checkpoint(folder);
  if (!checkpoint) return;
  const auto refuse = [&](const std::string& cause) {
    throw Error(fmt::format(
        "cannot resume: {} {}, so it could not be compared with this job's other runs; put that "
        "back, or choose another --out",
        folder.string(), cause));
  };
  if (checkpoint->round > job.rounds()) refuse("has " + counted(checkpoint->round, "round"));
  Digests then;
  for (const auto& [name, digest] : checkpoint->notes) {
    if (name.starts_with(setting_note)) then[name.substr(setting_note.size())] = digest;
  }
  Digests now = digests_of(job);
  if (then.empty()) {  // An earlier Weft recorded the settings only for the report.
    then = digests_of(History::load(folder).summary.settings, job);
    now = digests_of(job.source.value().flattened(), job);
  }
  for (const Digests* either : {&then, &now}) {
    for (const auto& [key, digest] : *either) {
      if (then.contains(key) && now.contains(key) && then.at(key) == now.at(key)) continue;
      refuse("was trained with another " + printable(key));
    }
  }
}

}  // namespace weft::job
