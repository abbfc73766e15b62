#pragma once

// A job as a client sends it, and the rules under which the coordinator reads it.

#include <array>
#include <chrono>
#include <optional>
#include <weft/coordinator.hpp>
#include <weft/job.hpp>

#include "actors/job/config/settings.hpp"

namespace weft::job {

/// A key whose file a submission carries, and the name under which the coordinator stores it.
struct CarriedKey {
  std::string_view key;
  std::string_view file;
};

/// In the order of FileKind in schema/queue.fbs.
inline constexpr std::array<CarriedKey, 4> carried_keys{{{"model.file", "model.plan"},
                                                         {"model.weights", "weights.safetensors"},
                                                         {"train.loss.file", "loss.plan"},
                                                         {"data.tokenizer", "tokenizer.json"}}};
enum CarriedKind : std::uint8_t {
  carried_model,
  carried_weights,
  carried_loss,
  carried_tokenizer,
};

/// The key with a name such as "train.loss.file", if the job has it.
std::optional<Setting> find_dotted(const Setting& table, std::string_view name);

inline constexpr std::size_t max_job_text_bytes = 512 << 10;
inline constexpr std::size_t max_override_bytes = 64 << 10;
inline constexpr std::size_t max_job_name_bytes = 100;
inline constexpr std::size_t max_named_sites = 1000;

/// All of a submission but its files.
struct JobText {
  std::string name;
  std::string file_name;
  std::string text;
  std::vector<std::string> set;
  std::vector<std::string> unset;
  /// Whether the carried model and loss replace the job's own, as in JobOverrides.
  bool overrides_model = false;
  bool overrides_loss = false;

  /// Throws if a part is over its limit.
  void check_sizes() const;
};

/// What the queue must know of a job to give it sites.
struct SiteNeeds {
  std::string dataset;
  std::int64_t count = 0;  ///< As JobConfig::sites.
  std::int64_t quorum = 1;
  bool gives_quorum = false;
  /// None unless the job sets federation.patience.
  std::optional<std::chrono::milliseconds> patience;
};

struct CheckedJob {
  SiteNeeds needs;
  std::vector<std::string> sites;  ///< Those that the job names, if any, sorted.
  std::int64_t rounds = 0;
  std::vector<std::string> warnings;
};

/// Reads submitted jobs. A job can name only the files that it has carried and those that the
/// operator has published, and gets no say in what the coordinator dials, listens on or starts.
/// Thread-safe.
class JobReader {
 public:
  /// Throws if a published file does not exist.
  explicit JobReader(const CoordinatorOptions& options);

  /// The checks that need no file, for before the upload. Throws with the file's name and line.
  void check_text(const JobText& job) const;
  /// All checks. `files` is the folder of the carried files.
  CheckedJob check(const JobText& job, const std::filesystem::path& files) const;
  /// `title` is for the run's report.
  Job read(const JobText& job, const std::filesystem::path& files,
           const std::string& title = "") const;

 private:
  std::string listen_;
  std::map<std::string, std::filesystem::path> published_;
  std::uint64_t max_model_bytes_;
};

}  // namespace weft::job
