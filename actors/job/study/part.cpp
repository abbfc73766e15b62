#include "actors/job/study/part.hpp"

#include <fmt/format.h>

#include "actors/job/folder/run_files.hpp"
#include "actors/job/run/best_scores.hpp"
#include "actors/job/run/resume.hpp"
#include "actors/job/run/same_settings.hpp"

namespace weft::job {
namespace {

/// Makes a callback set `has_failed` when it throws.
template <class... Arguments>
void watch(std::function<void(Arguments...)>& callback, bool& has_failed) {
  if (!callback) return;
  callback = [inner = std::move(callback), &has_failed](Arguments... arguments) {
    try {
      inner(arguments...);
    } catch (...) {
      has_failed = true;
      throw;
    }
  };
}

}  // namespace

Part::Part(const RunOptions& options) : shared_(std::make_shared<Shared>()), options_(options) {
  bool& has_failed = shared_->has_callback_failed;
  watch(options_.on_start, has_failed);
  watch(options_.on_round, has_failed);
  watch(options_.on_progress, has_failed);
  watch(options_.on_message, has_failed);
  watch(options_.on_part, has_failed);
}

Part::Part(const Part& outer, const std::string& path, const std::string& name, bool is_baseline,
           std::function<void()> record)
    : shared_(outer.shared_),
      options_(outer.options_),
      name_(outer.name_.empty() ? name : outer.name_ + ", " + name),
      is_baseline_(is_baseline),
      record_(std::move(record)) {
  options_.out /= path;
  options_.trace.reset();
  options_.on_message = [&outer, name](RunMessage message) {
    if (message.level != LogLevel::info) message.text = name + ": " + message.text;
    outer.control().send(std::move(message));
  };
  if (!is_baseline) return;
  options_.on_start = nullptr;
  options_.on_round = nullptr;
}

void Part::record() const {
  if (record_) record_();
}

RunFolder Part::open(const JobConfig& job) const {
  return {folder(), old_run_rule(job, options_), job.best_round, [this] { record(); }};
}

RunResult Part::train(const JobConfig& job, RunFolder& folder) const {
  bool trains = false;
  RunResult result = train_run(job, folder, shared_->links, control_, [&] {
    trains = true;
    if (!name_.empty() && options_.on_part) {
      options_.on_part({detail::printable(name_), options_.out, job.rounds(), is_baseline_});
    }
    const RunInputs then = folder.is_resumed() ? read_inputs(options_.out) : RunInputs();
    const RunInputs now = inputs_of(job, then, options_.out);
    folder.set_inputs(now);
    if (job.parallel) folder.set_rescorer(parallel_rescorer(then.files, now.files, control_));
  });
  if (!trains && result.rounds <= job.rounds()) settle_summary(job, result.rounds, control_);
  return result;
}

std::optional<std::string> Part::attempt(const std::function<void()>& work) const {
  try {
    work();
    return {};
  } catch (const std::exception& error) {
    if (shared_->has_callback_failed) throw;
    control_.throw_if_stopped();
    control_.warn(fmt::format("failed, and the job goes on without it: {}", error.what()));
    return error.what();
  }
}

StudyFolder::StudyFolder(const Part& part, StudyKind kind, std::function<void()> on_begin)
    : part_(part),
      kind_(kind),
      lock_(part.folder()),
      parts_(part.folder()),
      on_begin_(std::move(on_begin)) {
  const RunOptions& options = part.control().options();
  is_current_ = options.resume && parts_.exists();
  if (options.resume) parts_.check_resumable(kind);
  if (is_current_ && on_begin_) on_begin_();
  if (options.overwrite || is_current_) return;
  const char* old_file = parts_.exists() ? part_list_name : file_of_run(part.folder());
  for (const char* name : {comparison_csv_name, comparison_json_name, sweep_plan_name}) {
    if (old_file == nullptr && std::filesystem::exists(part.folder() / name)) old_file = name;
  }
  if (old_file != nullptr) refuse_old_run(part.folder(), old_file);
}

Part StudyFolder::part(const std::string& path, const std::string& name) {
  return {part_, path, name, false, [this, path] { record(path); }};
}

void StudyFolder::record(const std::string& path) {
  part_.record();
  if (!is_current_) parts_.replace(kind_, path);
  if (!std::exchange(is_current_, true) && on_begin_) on_begin_();
  parts_.add(path);
}

}  // namespace weft::job
