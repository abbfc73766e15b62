#pragma once

// What a run's folder says of the run, in metrics.jsonl and run.json. See docs/formats.md.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>
#include "actors/job/folder/run_files.hpp"

namespace weft::job {

/// All that a report shows and that is not of one round.
struct Summary {
  std::string state;  ///< For people: "running", "finished", or why it stopped.
  std::vector<std::pair<std::string, std::string>> settings;
  std::string gradients;             ///< The gradient report, as text.
  std::vector<std::string> classes;  ///< Empty if they have only numbers.
  std::vector<std::vector<std::int64_t>> confusion;
  std::string confusion_of;  ///< For people: which round, on which rows.
};

std::string to_json(const Summary& summary);

/// A value for each of some rounds, in their order. It is NaN where the file has null.
using Curve = std::vector<std::pair<std::int64_t, double>>;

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

  /// Throws, naming the file and the line, if either cannot be read. A run that is going on may
  /// have half a line, and one that was killed no run.json.
  static History load(const std::filesystem::path& folder);

  std::string name;
  Summary summary;
  std::int64_t rounds = 0;
  std::map<std::string, Curve> figures;  ///< By the names of metrics.jsonl.
  std::map<std::string, Site> sites;
};

}  // namespace weft::job
