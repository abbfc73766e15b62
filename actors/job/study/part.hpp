#pragma once

#include <functional>
#include <optional>
#include <string>

#include "actors/job/folder/folder_lock.hpp"
#include "actors/job/folder/part_list.hpp"
#include "actors/job/run/run.hpp"

namespace weft::job {

/// A folder that a job is run in: the job's own, or that of one of its baselines, its folds or its
/// sweep's runs. It has the options for the run there, and shares the links to real sites.
class Part {
 public:
  /// The job's own folder.
  explicit Part(const RunOptions& options);
  /// The folder `path` below that of `outer`. `record` enters it in the outer folder's PartList.
  Part(const Part& outer, const std::string& path, const std::string& name, bool is_baseline,
       std::function<void()> record);
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;

  const std::filesystem::path& folder() const { return options_.out; }
  const RunControl& control() const { return control_; }
  /// For people. Empty for the job's own folder.
  const std::string& name() const { return name_; }

  /// Enters this part in the lists of all the folders above it. Call it before saving any file.
  void record() const;
  /// Opens the folder for one run of `job`, which records the part once it has a round to save.
  RunFolder open(const JobConfig& job) const;
  RunResult train(const JobConfig& job, RunFolder& folder) const;

  /// Calls `work`. If that fails, warns and returns the cause, so that the job can go on with its
  /// other parts. A request to stop, or an exception from a callback, still ends the job.
  std::optional<std::string> attempt(const std::function<void()>& work) const;

 private:
  struct Shared {
    SiteLinks links;
    bool has_callback_failed = false;
  };

  std::shared_ptr<Shared> shared_;
  RunOptions options_;
  RunControl control_{options_};
  std::string name_;
  bool is_baseline_ = false;
  std::function<void()> record_;
};

/// The locked folder of a cross-validation or a sweep, which holds runs and is no run itself. With
/// --overwrite, what it held stays until the first of the new runs has a round to save.
class StudyFolder {
 public:
  /// Throws if another run is using the folder, or has left files that the options do not allow.
  /// `on_begin` is called once the folder's files are this study's: at once on a resume.
  StudyFolder(const Part& part, StudyKind kind, std::function<void()> on_begin = {});

  /// The run in the folder `path` below this one.
  Part part(const std::string& path, const std::string& name);
  /// Whether `on_begin` has been called.
  bool has_begun() const { return is_current_; }
  /// Records a folder below this one before any file is saved in it.
  void record(const std::string& path);

 private:
  const Part& part_;
  StudyKind kind_;
  FolderLock lock_;
  PartList parts_;
  std::function<void()> on_begin_;
  bool is_current_;  ///< Whether the folder's files are this study's, and not an older one's.
};

}  // namespace weft::job
