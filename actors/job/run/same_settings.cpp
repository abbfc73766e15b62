#include "actors/job/run/same_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/run_files.hpp"
#include "runtime/base/digest.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

std::string short_digest(std::string_view bytes) {
  constexpr std::size_t digits = 16;
  return detail::sha256_hex(std::as_bytes(std::span(bytes))).substr(0, digits);
}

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
    digests[key] = short_digest(has_data ? without_folders(value) : value);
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

/// The data files and folders, each with its name in RunInputs::files.
std::multimap<std::string, fs::path> data_files(const JobConfig& job) {
  std::multimap<std::string, fs::path> all;
  const auto add = [&](const DataFiles& files, std::string_view suffix) {
    const auto add_path = [&](const fs::path& path) {
      if (path.empty()) return;
      const fs::path name = path.has_filename() ? path.filename() : path.parent_path().filename();
      all.emplace(name.string() + std::string(suffix), absolute(path));
    };
    for (const NamedFiles* arrays : {&files.features, &files.labels}) {
      for (const auto& [name, path] : *arrays) add_path(path);
    }
    if (!files.raw) return;
    for (const fs::path& path : {files.raw->path, files.raw->format.masks}) add_path(path);
  };
  if (job.evaluation) add(*job.evaluation, test_file_suffix);
  if (job.parallel) add(job.parallel->data, "");
  if (!job.simulation) return all;
  add(job.simulation->data, "");
  for (const NamedSite& site : job.simulation->named) {
    if (!job.part.site.empty() && job.part.site != site.name) continue;
    add(site.data, fmt::format(" (site {})", site.name));
    if (site.test && job.holdout.rows == HeldRows::test_split) {
      add(*site.test, fmt::format(" (test split of site {})", site.name));
    }
  }
  return all;
}

/// Empty for a pipe, or for a file that cannot be read, which its loader will report.
std::string digest_of_file(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return "";
  std::ifstream in(file, std::ios::binary);
  std::string digest;
  std::string block(1 << 16, '\0');
  while (in.read(block.data(), std::ssize(block)).gcount() > 0) {
    digest = short_digest(digest + block.substr(0, static_cast<std::size_t>(in.gcount())));
  }
  return digest;
}

/// Of a folder, only the images count: it may hold other things too, such as runs.
std::string digest_of_path(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return digest_of_file(path);
  std::set<fs::path> images;
  for (fs::recursive_directory_iterator at(path, fs::directory_options::skip_permission_denied,
                                           error);
       !error && at != end(at); at.increment(error)) {
    const std::string kind = lower_case(at->path().extension().string());
    if (kind == ".png" || kind.starts_with(".jp") || kind == ".jfif") images.insert(at->path());
  }
  std::string digest;
  for (const fs::path& image : images) {
    digest = short_digest(digest + image.lexically_relative(path).string() + digest_of_file(image));
  }
  return digest;
}

/// A digest of the settings on which a real site's digest of its rows depends.
std::string split_digest(const JobConfig& job, const Digests& settings) {
  const Holdout& holdout = job.holdout;
  std::string text = fmt::format("{} {} {} {} {}", holdout.fraction, holdout.fold,
                                 holdout.fraction > 0 ? holdout.seed : 0, holdout.group,
                                 static_cast<int>(holdout.rows));
  for (const auto& [key, digest] : settings) {
    if (key.starts_with("data.") || key == "train.dataset") text += key + digest;
  }
  return short_digest(text);
}

/// What differs between the job and the run in `folder`, such as "another seed".
std::optional<std::string> change_since(const RunInputs& then, const JobConfig& job,
                                        const Digests& files, const fs::path& folder) {
  // An earlier Weft recorded the settings only for the report.
  const std::optional<std::string> key =
      then.settings.empty()
          ? first_difference(digests_of(History::load_summary(folder).summary.settings, job),
                             digests_of(job.source.value().flattened(), job))
          : first_difference(then.settings, digests_of(job));
  if (key) return "another " + printable(*key);
  for (const auto& [name, digest] : then.files) {
    if (files.contains(name) && !files.at(name).empty() && files.at(name) != digest) {
      return "other contents of " + printable(name);
    }
  }
  return {};
}

}  // namespace

Digests file_digests(const JobConfig& job) {
  Digests digests;
  for (const auto& [name, path] : data_files(job)) digests[name] += digest_of_path(path);
  return digests;
}

RunInputs inputs_of(const JobConfig& job, const RunInputs& then, const fs::path& folder) {
  RunInputs inputs{.settings = digests_of(job), .files = file_digests(job)};
  for (const auto& [name, path] : data_files(job)) {
    inputs.paths = short_digest(inputs.paths + path.string());
  }
  if (!job.simulation && !job.parallel) inputs.split = split_digest(job, inputs.settings);
  if (then.round == 0) return inputs;
  inputs.changed_sites = then.changed_sites;
  inputs.change = then.change;
  if (!inputs.change.empty()) return inputs;
  std::optional<std::string> change;
  try {
    change = change_since(then, job, inputs.files, folder);
  } catch (const Error&) {
    change = "settings that may differ";  // A damaged run.json must not prevent the resume.
  }
  if (change) inputs.change = fmt::format("{} since round {}", *change, then.round + 1);
  return inputs;
}

void check_same_settings(const JobConfig& job, const Digests& files, const fs::path& folder) {
  const RunInputs then = read_inputs(folder);
  if (then.round == 0) return;
  const auto refuse = [&](const std::string& cause, std::string_view advice) {
    throw Error(fmt::format(
        "cannot resume: {} {}, so it could not be compared with this job's other runs; {}",
        folder.string(), cause, advice));
  };
  if (!then.change.empty()) {
    refuse("has had " + printable(then.change), "train it anew, with another --out");
  }
  if (then.round > job.rounds()) {
    refuse(fmt::format("has {}, and {}.rounds is {}", counted(then.round, "round"),
                       job.parallel ? "parallel" : "federation", job.rounds()),
           "raise that, or choose another --out");
  }
  if (const auto change = change_since(then, job, files, folder)) {
    refuse("was trained with " + *change, "put that back, or choose another --out");
  }
}

}  // namespace weft::job
