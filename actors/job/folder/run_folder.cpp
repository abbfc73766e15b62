#include "actors/job/folder/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "actors/job/folder/evaluation_file.hpp"
#include "actors/job/folder/history.hpp"
#include "actors/job/folder/metrics_file.hpp"
#include "actors/job/folder/model_files.hpp"
#include "actors/job/folder/run_files.hpp"
#include "runtime/plan/adapters.hpp"
#include "runtime/plan/frozen_weights.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr std::array run_files{weights_name,      plan_name,       metrics_name,
                               best_weights_name, best_plan_name,  preparation_name,
                               tokenizer_name,    checkpoint_name, previous_checkpoint_name,
                               summary_name,      report_name,     evaluation_name};

/// Whether the file is a staged or partly written run file, such as model.plan.next.0badcafe.part.
bool is_staged_file(fs::path name) {
  if (name.extension() == ".part") {
    name = name.stem().stem();
  } else if (name.extension() != staged_suffix) {
    return false;
  }
  if (name.extension() == staged_suffix) name = name.stem();
  return std::ranges::count(run_files, name) > 0;
}

/// Removes what a save that failed or was killed had written.
void discard_staged(const fs::path& folder) {
  // First, since a staged checkpoint marks the other staged files as complete.
  fs::remove(folder / (std::string(checkpoint_name) + staged_suffix));
  fs::remove_all(folder / (std::string(adapter_name) + staged_suffix));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_staged_file(entry.path().filename())) fs::remove(entry);
  }
}

/// Replaces what the file holds from `offset` on, and waits until that is on the disk.
void write_from(const fs::path& file, std::size_t offset, const std::string& text) {
  const std::string failure = "cannot write " + file.string();
  const Descriptor out(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666),
                       failure);
  if (ftruncate(out.get(), static_cast<off_t>(offset)) != 0) fail_with_errno(failure);
  out.write(text, failure);
  if (fdatasync(out.get()) != 0) fail_with_errno(failure);
}

}  // namespace

const char* file_of_run(const fs::path& folder) {
  const auto* const found = std::ranges::find_if(
      run_files, [&](const char* name) { return fs::exists(fs::symlink_status(folder / name)); });
  return found == run_files.end() ? nullptr : *found;
}

void refuse_old_run(const fs::path& folder, const char* file) {
  throw Error(folder.string() + " already holds a run (" + file +
              "); choose another --out, or add --resume to go on with it, or --overwrite to "
              "replace it");
}

void remove_run_files(const fs::path& folder) {
  discard_staged(folder);
  if (has_frozen_apart(folder)) remove_adapter(folder / adapter_name);
  if (fs::exists(folder / unfinished_name)) fs::remove(folder / unfinished_name);
  remove_parallel_parts(folder, {});
  SiteStates(folder / sites_name, true).drop_old_run();
  for (const char* name : run_files) fs::remove(folder / name);
  discard_unused_frozen(folder);
}

RunFolder::RunFolder(fs::path folder, OldRun old, BestRoundRule rule,
                     std::function<void()> before_first_save)
    : folder_(std::move(folder)),
      old_(old),
      lock_(folder_),
      parts_(folder_),
      before_first_save_(std::move(before_first_save)),
      best_(std::move(rule)) {
  if (fs::exists(staged(checkpoint_name))) commit();
  discard_staged(folder_);
  const char* old_file = parts_.kind() == StudyKind::run ? file_of_run(folder_) : part_list_name;
  if (old_file == nullptr && fs::exists(folder_ / unfinished_name)) old_file = unfinished_name;
  if (old_file == nullptr && parts_.exists()) old_file = part_list_name;
  if (old_file != nullptr && old == OldRun::refuse) refuse_old_run(folder_, old_file);
  if (old != OldRun::replace) parts_.check_resumable(StudyKind::run);
  // Check now: such a file would otherwise make commit() fail halfway, after a round of training.
  for (const char* name : run_files) {
    if (fs::is_directory(folder_ / name) || fs::is_other(folder_ / name)) {
      throw Error(
          fmt::format("cannot write {}: it is not a regular file", (folder_ / name).string()));
    }
  }
  if (old == OldRun::resume) read_checkpoint();
  if (old == OldRun::resume_within_round) read_unfinished_checkpoint();
  is_resumed_ = checkpoint_ && old_ != OldRun::replace;
  site_states_.emplace(folder_ / sites_name, !is_resumed_);
}

RunFolder::~RunFolder() {
  if (frozen_apart_) discard_unused_frozen(folder_);
}

std::string RunFolder::prepare_for(const Plan& model, bool frozen_apart) {
  std::string obstacle;
  if (has_lora(model)) {
    try {
      detail::linear_adapters(model.data());
    } catch (const Error& error) {
      obstacle = error.what();
    }
    if (!info_of(model).value().personal.empty()) {
      obstacle = "each site has weights of its own; weft export makes one from a site's model";
    }
    writes_adapter_ = obstacle.empty();
  }
  if (const fs::path adapter = folder_ / adapter_name; writes_adapter_) {
    if (fs::exists(adapter) && !fs::is_directory(adapter)) {
      throw Error(fmt::format("cannot write {}: it is not a folder", adapter.string()));
    }
    if (old_ != OldRun::replace && !is_resumed_ && holds_adapter(adapter)) {
      throw Error(
          adapter.string() +
          " already holds an adapter; choose another --out, or add --overwrite to replace it");
    }
  }
  frozen_apart_ = frozen_apart || has_lora(model);
  if (is_resumed_ && fs::exists(folder_ / plan_name)) frozen_apart_ = has_frozen_apart(folder_);
  if (frozen_apart_) detail::save_frozen_file(folder_, model);
  return obstacle;
}

void RunFolder::read_checkpoint() {
  const bool has_spare = fs::exists(folder_ / previous_checkpoint_name);
  if (fs::exists(folder_ / checkpoint_name)) {
    try {
      checkpoint_ = Checkpoint::load(folder_ / checkpoint_name);
    } catch (const Error& error) {
      if (!has_spare) throw;
      throw Error(fmt::format("{}\nmove it away to resume from {}, of the round before",
                              error.what(), previous_checkpoint_name));
    }
  } else if (has_spare) {
    checkpoint_ = Checkpoint::load(folder_ / previous_checkpoint_name);
  } else {
    if (file_of_run(folder_) == nullptr) return;
    throw Error(folder_.string() + " holds a run, but no checkpoint to resume it from");
  }
  best_.restore(checkpoint_->notes);
  metrics_bytes_ = length_of_lines(folder_ / metrics_name, checkpoint_->round);
  if (checkpoint_->preparation && !fs::exists(folder_ / preparation_name)) {
    checkpoint_->preparation->save(folder_ / preparation_name);
  }
}

void RunFolder::read_unfinished_checkpoint() {
  if (!fs::exists(folder_ / unfinished_name)) return read_checkpoint();
  Checkpoint unfinished;
  try {
    unfinished = Checkpoint::load(folder_ / unfinished_name);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}\nmove it away to resume from the last finished round", error.what()));
  }
  if (unfinished.round == 0) {
    old_ = OldRun::replace;  // Any finished round is of an older run, which this one overwrites.
  } else {
    read_checkpoint();
    if (!checkpoint_ || checkpoint_->job != unfinished.job ||
        checkpoint_->round != unfinished.round)
      return;
  }
  checkpoint_ = std::move(unfinished);
}

void RunFolder::save(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
                     Checkpoint checkpoint) {
  const std::size_t metrics_bytes = metrics_bytes_;
  try {
    stage(model, round, evaluations, std::move(checkpoint));
  } catch (const std::exception&) {
    std::error_code ignored;
    // First, since a staged checkpoint marks the other staged files as complete.
    fs::remove(staged(checkpoint_name), ignored);
    if (round.round > 1) fs::resize_file(folder_ / metrics_name, metrics_bytes, ignored);
    discard_staged(folder_);
    throw;
  }
  const bool is_first = std::exchange(saved_round_, round.round) == 0;
  site_states().drop_old_run();
  commit();
  if (is_first) discard_unused_frozen(folder_);
}

void RunFolder::note_overflow() {
  const fs::path metrics = folder_ / metrics_name;
  if (saved_round_ == 0 || has_diverged_) return;
  if (!has_risen(read_metrics_line(metrics, saved_round_), read_metrics_line(metrics, 1))) return;
  const Plan model = Plan::load(folder_ / plan_name);
  ModelInfo info = info_of(model).value();
  info.diverged = has_diverged_ = true;
  save_plan(with_info(model, info), folder_ / plan_name);
}

fs::path RunFolder::staged(const char* name) const {
  return folder_ / (std::string(name) + staged_suffix);
}

void RunFolder::stage(const Plan& model, const RoundResult& round, const Evaluations& evaluations,
                      Checkpoint checkpoint) {
  const std::optional<Evaluations> rescored =
      rescorer_ ? rescorer_(round, evaluations, best_.round()) : std::nullopt;
  if (rescored) best_.rescore(*rescored);
  const bool is_best = best_.update(round.round, evaluations);
  const MetricsLine line = metrics_line(round, evaluations, best_.round());
  ModelInfo info = info_of(model).value();
  if (saved_round_ == 0 && info.preparation) {
    info.preparation->save(staged(preparation_name));
    const std::optional<Tokenizer>& tokenizer = info.preparation->recipe().text.tokenizer;
    if (tokenizer) tokenizer->save(staged(tokenizer_name));
  }
  if (saved_round_ == 0 && !is_best && best_.round() > 0 && !frozen_apart_ &&
      fs::exists(folder_ / best_plan_name)) {
    // The best plan of a run that began in Weft 0.1 has no ModelInfo yet.
    const Plan best = Plan::load(folder_ / best_plan_name);
    if (!info_of(best)) stage_model(with_info(best, info), best_weights_name, best_plan_name);
  }
  const bool is_first = round.round == 1;
  info.diverged = has_diverged_ =
      job::has_diverged(line, is_first ? line : read_metrics_line(folder_ / metrics_name, 1),
                        info.preparation.has_value());
  const Plan labelled = with_info(model, info);
  stage_model(labelled, weights_name, plan_name);
  if (is_best) stage_model(labelled, best_weights_name, best_plan_name);
  if (is_best || (rescored && best_.round() > 0)) {
    const Evaluations& scores = is_best ? evaluations : *rescored;
    const Task task = scores.holdout ? scores.holdout->all.task : scores.test.value().task;
    write_from(staged(evaluation_name), 0,
               evaluation_text(evaluation_record(best_.round(), task, info.preparation, scores)));
  }
  if (writes_adapter_) save_adapter(staged(adapter_name), model);

  // A resume drops a line whose checkpoint is missing, so later rounds can append theirs in place.
  const std::string text = line.dump(-1, ' ', false, MetricsLine::error_handler_t::replace) + '\n';
  write_from(is_first ? staged(metrics_name) : folder_ / metrics_name, metrics_bytes_, text);
  metrics_bytes_ += text.size();

  best_.store(checkpoint.notes);
  inputs_.changed_sites.insert(round.changed_data.begin(), round.changed_data.end());
  inputs_.store(checkpoint);
  if (saved_round_ == 0 && before_first_save_) before_first_save_();
  if (saved_round_ == 0 && !is_resumed_) parts_.replace(StudyKind::run);
  checkpoint.save(staged(checkpoint_name));
}

void RunFolder::stage_model(const Plan& model, const char* weights, const char* plan) const {
  if (!frozen_apart_) save_model_weights(staged(weights), model);
  save_plan(model, staged(plan));
}

void RunFolder::save_plan(const Plan& model, const fs::path& file) const {
  frozen_apart_ ? detail::save_without_frozen(file, model) : model.save(file);
}

// Renames the staged files. If the process is killed at any point, another call finishes the work.
void RunFolder::commit() const {
  // Only a run's first round stages the metrics. An older run's plan stays until it is replaced,
  // so that the folder always has a model.
  if (fs::exists(staged(metrics_name))) {
    for (const std::string_view name : run_files) {
      if (name != plan_name) fs::remove(folder_ / name);
    }
    if (has_frozen_apart(folder_)) remove_adapter(folder_ / adapter_name);
  }
  for (const char* name : {metrics_name, plan_name, weights_name, best_plan_name, best_weights_name,
                           evaluation_name, preparation_name, tokenizer_name}) {
    if (fs::exists(staged(name))) fs::rename(staged(name), folder_ / name);
  }
  if (fs::exists(staged(adapter_name))) move_adapter(staged(adapter_name), folder_ / adapter_name);
  if (fs::exists(folder_ / unfinished_name)) fs::remove(folder_ / unfinished_name);
  const fs::path checkpoint = folder_ / checkpoint_name;
  if (fs::exists(checkpoint)) fs::rename(checkpoint, folder_ / previous_checkpoint_name);
  fs::rename(staged(checkpoint_name), checkpoint);
}

}  // namespace weft::job
