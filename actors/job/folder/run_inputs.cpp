#include "actors/job/folder/run_inputs.hpp"

#include "actors/job/common/text.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_files.hpp"

namespace weft::job {
namespace {

constexpr const char* setting_note = "setting/";
constexpr const char* file_note = "file/";
constexpr const char* changed_site_note = "changed_site/";
constexpr const char* paths_note = "paths";
constexpr const char* split_note = "split";
constexpr const char* change_note = "change";

}  // namespace

RunInputs RunInputs::of(const Checkpoint& checkpoint) {
  RunInputs inputs{.round = checkpoint.round};
  for (const auto& [name, text] : checkpoint.notes) {
    const std::string rest = name.substr(name.find('/') + 1);
    if (name.starts_with(setting_note)) inputs.settings[rest] = text;
    if (name.starts_with(file_note)) inputs.files[rest] = text;
    if (name.starts_with(changed_site_note)) inputs.changed_sites.insert(rest);
    if (name == paths_note) inputs.paths = text;
    if (name == split_note) inputs.split = text;
    if (name == change_note) inputs.change = text;
  }
  if (!inputs.split.empty()) inputs.sites = checkpoint.data_digests;
  return inputs;
}

void RunInputs::store(Checkpoint& checkpoint) const {
  auto& notes = checkpoint.notes;
  for (const auto& [key, digest] : settings) notes[setting_note + key] = digest;
  for (const auto& [name, digest] : files) notes[file_note + name] = digest;
  for (const std::string& site : changed_sites) notes[changed_site_note + site] = "true";
  if (!paths.empty()) notes[paths_note] = paths;
  if (!split.empty()) notes[split_note] = split;
  if (!change.empty()) notes[change_note] = change;
}

std::optional<std::string> first_difference(const Digests& one, const Digests& other) {
  for (const Digests* either : {&one, &other}) {
    for (const auto& [name, digest] : *either) {
      if (!one.contains(name) || !other.contains(name) || one.at(name) != other.at(name))
        return name;
    }
  }
  return {};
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

RunInputs read_inputs(const std::filesystem::path& folder) {
  const std::optional<Checkpoint> checkpoint = peek_checkpoint(folder);
  return checkpoint ? RunInputs::of(*checkpoint) : RunInputs();
}

std::optional<std::string> baseline_mismatch(const RunInputs& run,
                                             const std::filesystem::path& baseline) {
  const RunInputs own = read_inputs(baseline);
  if (run.settings.empty() || own.settings.empty()) return {};
  if (!run.change.empty()) return "the federated run has had " + run.change;
  if (const auto key = first_difference(run.settings, own.settings)) {
    return "it was trained with another " + printable(*key);
  }
  for (const auto& [name, digest] : own.files) {
    if (run.files.contains(name) && run.files.at(name) != digest) {
      return printable(name) + " has changed since the federated run read it";
    }
  }
  for (const auto& [site, digest] : own.sites) {
    if (run.changed_sites.contains(site) || own.changed_sites.contains(site) ||
        (run.sites.contains(site) && run.sites.at(site) != digest)) {
      return "the rows at " + printable(site) + " have changed since the federated run began";
    }
  }
  const std::string state = History::load_summary(baseline).summary.state;
  const bool has_ended = state.starts_with("stopped early") || state.starts_with("failed");
  if (!has_ended && own.round < run.round) return "it has fewer rounds than the federated run";
  return {};
}

std::optional<EvaluationRecord> read_baseline(const RunInputs& run,
                                              const std::filesystem::path& baseline) {
  return baseline_mismatch(run, baseline) ? std::nullopt : read_evaluation(baseline);
}

}  // namespace weft::job
