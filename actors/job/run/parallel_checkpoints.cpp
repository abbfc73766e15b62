#include "actors/job/run/parallel_checkpoints.hpp"

#include <fmt/format.h>

#include <set>

#include "actors/job/common/text.hpp"
#include "actors/job/folder/model_files.hpp"
#include "actors/job/folder/run_files.hpp"
#include "actors/job/run/resume.hpp"
#include "runtime/base/mapped_file.hpp"
#include "runtime/parallel/parallel_checkpoint.hpp"
#include "runtime/plan/plan_data.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr const char* parts_note = "parts";
constexpr const char* batches_note = "batches";
constexpr const char* rows_note = "rows";
constexpr const char* unfinished_note = "unfinished";

std::string checksum_of_frozen(const detail::PlanData& model) {
  const std::vector<bool> frozen = model.frozen();
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    if (frozen[i]) sum = detail::checksum(sum, model.weights[i].value.bytes());
  }
  return std::to_string(sum);
}

std::map<std::string, std::string> settings_of(const JobConfig& job) {
  return {{"model", job.training.model.fingerprint()},
          {"loss", job.training.loss.fingerprint()},
          {"set of frozen weights", checksum_of_frozen(job.training.model.data())},
          {"seed", std::to_string(job.seed)},
          {"strategy", "parallel"},
          {"holdout", fmt::format("{} {}", job.holdout.fraction, job.holdout.group)}};
}

/// All that decides which rows a round's steps take.
std::string describe_batches(const Schedule& schedule, std::int64_t rows) {
  return fmt::format("{} rows, batch = {}, {} = {}, shuffle = {}", rows, schedule.batch,
                     schedule.steps ? "steps" : "epochs", schedule.steps.value_or(schedule.epochs),
                     schedule.shuffle);
}

}  // namespace

ParallelCheckpoints::ParallelCheckpoints(const JobConfig& job, const ParallelRows& rows,
                                         const std::optional<Checkpoint>& resume,
                                         const RunControl& control)
    : folder_(control.options().out),
      latest_{.job = resume ? resume->job : detail::new_checkpoint_id(),
              .settings = settings_of(job),
              .preparation = job.preparation} {
  note_data_table(job, latest_);
  const std::string& batches = latest_.notes[batches_note] =
      describe_batches(job.training.schedule, rows.training.size());
  latest_.notes[rows_note] = rows.digest;
  if (!resume) return;
  Checkpoint old = *resume;
  if (old.settings["strategy"] != "parallel") {
    throw Error("cannot resume: the checkpoint is of a job without [parallel]");
  }
  for (const auto& [name, value] : latest_.settings) {
    if (old.settings[name] == value) continue;
    throw Error("cannot resume: the checkpoint is of a job with another " + name);
  }
  if (old.notes.contains(unfinished_note) && old.notes[batches_note] != batches) {
    throw Error(fmt::format(
        "cannot resume round {} with other batches: it began with {}. Put that back, or remove {} "
        "to begin the round again",
        old.round + 1, printable(old.notes[batches_note]), (folder_ / unfinished_name).string()));
  }
  latest_.notes[parts_note] = fs::path(old.notes[parts_note]).filename();
  try {
    detail::map_parallel_checkpoint(resumed_parts().value(), job.training);
  } catch (const Error& error) {
    const char* name = old.notes.contains(unfinished_note) ? unfinished_name : checkpoint_name;
    throw Error(fmt::format(
        "{}\nif a part is damaged or missing, move {} away to resume from the checkpoint before it",
        error.what(), (folder_ / name).string()));
  }
  if (old.notes[rows_note] != rows.digest)
    control.warn("the data has changed since the checkpoint");
}

std::optional<fs::path> ParallelCheckpoints::resumed_parts() const {
  const auto name = latest_.notes.find(parts_note);
  if (name == latest_.notes.end()) return {};
  return folder_ / parts_name / name->second;
}

void ParallelCheckpoints::save_latest(ParallelTrainer& trainer, std::int64_t rounds) {
  const std::string name =
      fmt::format("{}{}-{}", step_folder_prefix, trainer.steps(), detail::new_checkpoint_id());
  trainer.save(folder_ / parts_name / name);
  latest_.round = rounds;
  latest_.notes[parts_note] = name;
  latest_.notes[unfinished_note];
  latest_.save(folder_ / unfinished_name);
  remove_unused();
}

Checkpoint ParallelCheckpoints::of_round(std::int64_t round) const {
  Checkpoint checkpoint = latest_;
  checkpoint.round = round;
  checkpoint.notes.erase(unfinished_note);
  return checkpoint;
}

void ParallelCheckpoints::remove_unused() const {
  std::set<fs::path> used{resumed_parts().value_or("")};
  try {
    for (const char* name : {checkpoint_name, previous_checkpoint_name}) {
      if (!fs::exists(folder_ / name)) continue;
      used.insert(folder_ / parts_name / Checkpoint::map(folder_ / name).notes[parts_note]);
    }
    remove_parallel_parts(folder_, used);
  } catch (const std::exception&) {
    return;  // A folder that stays only takes room, and the next checkpoint tries again.
  }
}

}  // namespace weft::job
