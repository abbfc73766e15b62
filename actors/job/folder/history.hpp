#pragma once

// A run's history, as its folder records it in metrics.jsonl and run.json. See docs/formats.md.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include "actors/job/folder/run_files.hpp"

namespace weft::job {

/// The content of run.json: the parts of a report that concern the whole run and not one round.
struct Summary {
  std::string state;  ///< For people: "running", "finished", or why it stopped.
  std::vector<std::pair<std::string, std::string>> settings;
  std::string gradients;             ///< The gradient report, as text.
  std::vector<std::string> classes;  ///< Class names. Empty if the classes have only numbers.
  std::vector<std::vector<std::int64_t>> confusion;
  std::string confusion_of;  ///< For people: the round and the rows that `confusion` is from.
  std::string
      title;  ///< Of the report, in place of the folder's name. Empty unless the job was submitted.

  /// The value of a key such as "train.batch", as TOML.
  std::optional<std::string> setting(std::string_view key) const;
  bool has_secure_aggregation() const;
};

std::string to_json(const Summary& summary);

/// Pairs of a round and a value, in the order of the rounds. The value is NaN where the file has
/// null.
using Curve = std::vector<std::pair<std::int64_t, double>>;

/// A run's summary, and its metrics by round and by site, as loaded for a report.
struct History {
  struct Dropout {
    std::int64_t round = 0;
    std::string cause;
    std::string reason;
  };
  struct Site {
    Curve seconds;
    Curve sent;
    Curve received;
    std::vector<Dropout> dropouts;
  };

  /// Reads metrics.jsonl and run.json. Throws, naming the file and the line, if either cannot be
  /// read. Tolerates an unfinished last line, as a run in progress may have, and a missing
  /// run.json, as after a kill.
  static History load(const std::filesystem::path& folder);
  /// Reads only run.json, if there is one, for a folder that has no rounds of its own.
  static History load_summary(const std::filesystem::path& folder);

  /// False for a parallel run, which records only the nodes that it has lost.
  bool has_site_work() const;

  std::string name;
  Summary summary;
  std::int64_t rounds = 0;
  std::map<std::string, Curve> metrics;  ///< The metrics, by their names in metrics.jsonl.
  /// The last round's Dice score for each class, or NaN, by the name of the list.
  std::map<std::string, std::vector<double>> class_dice;
  std::map<std::string, Site> sites;
};

}  // namespace weft::job
