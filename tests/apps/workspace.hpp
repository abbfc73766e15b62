#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>
#include <weft/tensor.hpp>

#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"

namespace weft::test {

/// Pairs of a text and what replaces it.
using Edits = std::vector<std::pair<std::string, std::string>>;

/// Throws unless each edit finds its text.
std::string edited(std::string text, const Edits& edits);

/// A small CNN over three simulated sites, for three rounds. Tests cite its line numbers.
extern const std::string small_job;
inline const Edits endless = {{"rounds = 3", "rounds = 1000000"}};
/// Its [simulate] table, and the keys of its [model].
extern const std::string small_simulate;
extern const std::string small_model;

/// A folder with the data of small_job: 6x6 images, whose class is which third of them is bright.
/// x.npy and y.npy have 100 rows, test_x.npy and test_y.npy 30.
struct Workspace {
  Workspace();

  std::string path(const std::string& name) const { return scratch / name; }

  /// Writes small_job with `edits` as job.toml, and returns its path.
  std::string write_job(const Edits& edits = {}) const;
  /// The command that trains that job into the folder `out`.
  std::vector<std::string> train_command(const Edits& edits, const std::string& out = "run",
                                         const std::vector<std::string>& flags = {}) const;
  Outcome train(const Edits& edits = {}, const std::string& out = "run",
                const std::vector<std::string>& flags = {}) const;

  /// Each line of a run's metrics.jsonl, with a list given as its length.
  std::vector<std::map<std::string, double>> metrics(const std::string& out = "run") const;
  /// The names in a folder, sorted, with spaces between.
  std::string listing(const std::string& folder) const;

  Scratch scratch;
};

std::vector<pid_t> children_of(pid_t parent);
/// False also for a process that has ended and waits to be reaped.
bool is_alive(pid_t pid);

/// Sends `bytes` to 127.0.0.1:PORT, and returns what comes back until the other end hangs up.
std::string exchange_bytes(const std::string& address, const std::string& bytes);
/// The sum of the samples whose lines start with `name`, at http://127.0.0.1:PORT/metrics.
double scrape(const std::string& url, const std::string& name);

}  // namespace weft::test
