#include "apps/cli/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <weft/files.hpp>
#include <weft/onnx.hpp>

#include "apps/cli/report/history.hpp"
#include "apps/cli/text.hpp"

namespace weft::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* weights_name = "model.safetensors";
constexpr const char* plan_name = "model.plan";
constexpr const char* best_weights_name = "best.safetensors";
constexpr const char* best_plan_name = "best.plan";
constexpr const char* preparation_name = "preparation.json";
constexpr const char* checkpoint_name = "checkpoint";
constexpr const char* spare_name = "checkpoint.previous";
constexpr std::array run_files{weights_name,   plan_name,        metrics_name,    best_weights_name,
                               best_plan_name, preparation_name, checkpoint_name, spare_name,
                               summary_name,   report_name};

constexpr const char* best_round_note = "best_round";
constexpr std::string_view best_loss_note = "best_loss/";

using Json = nlohmann::ordered_json;

void add_figures(Json& object, const std::string& prefix, const Evaluation& evaluation) {
  for (const auto& [name, value] : figures_of(evaluation))
    object[prefix + std::string(name)] = value;
}

std::string metrics_line(const RoundResult& round, const Evaluations& evaluations,
                         std::int64_t best_round) {
  Json line;
  line["round"] = round.round;
  line["seconds"] = round.seconds;
  line["sites"] = round.sites.size();
  line["samples"] = round.samples;
  line["train_loss"] = round.train_loss ? Json(*round.train_loss) : Json();
  if (round.epsilon) line["epsilon"] = *round.epsilon;
  if (round.clipped > 0) line["clipped"] = round.clipped;
  if (evaluations.test) add_figures(line, "test_", *evaluations.test);
  if (const auto& holdout = evaluations.holdout) {
    add_figures(line, "holdout_", holdout->all);
    Json& sites = line["holdout_sites"] = Json::array();
    for (const auto& [site, evaluation] : holdout->sites) {
      sites.push_back({{"site", site}, {"rows", evaluation.rows}});
      add_figures(sites.back(), "", evaluation);
    }
  }
  if (best_round > 0) line["best_round"] = best_round;
  line["dropped"] = Json::array();
  for (const auto& [site, reason, cause] : round.dropped) {
    line["dropped"].push_back({{"site", site}, {"cause", to_string(cause)}, {"reason", reason}});
  }
  line["work"] = Json::array();
  for (const auto& [site, work] : round.work) {
    const auto& [begin, end] = work.training.end > work.training.begin ? work.training : work.whole;
    line["work"].push_back({{"site", site},
                            {"seconds", std::round((end - begin) * 1e6) / 1e6},
                            {"sent_bytes", work.sent_bytes},
                            {"received_bytes", work.received_bytes}});
  }
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// The length in bytes of a file's first `count` lines, or of all that are whole if there are
/// fewer.
std::size_t length_of_lines(const fs::path& file, std::int64_t count) {
  std::ifstream in(file, std::ios::binary);
  std::size_t length = 0;
  for (std::string line; count > 0 && std::getline(in, line) && !in.eof(); --count) {
    length += line.size() + 1;
  }
  return length;
}

template <class Number>
void read_number(std::string_view text, Number& number) {
  std::from_chars(text.data(), text.data() + text.size(), number);
}

}  // namespace

RunFolder::RunFolder(fs::path folder, OldRun old) : folder_(std::move(folder)) {
  create();
  lock();
  for (const char* name : run_files) {
    if (old == OldRun::refuse && fs::exists(fs::symlink_status(folder_ / name))) {
      throw Error(folder_.string() + " already holds a run (" + name +
                  "); choose another --out, or add --resume to go on with it, or --overwrite to "
                  "replace it");
    }
  }
  if (access(folder_.c_str(), W_OK) != 0) fail_with_errno("cannot write to " + folder_.string());
  if (old == OldRun::resume) read_checkpoint();
}

RunFolder::~RunFolder() {
  for (const fs::path& folder : created_) rmdir(folder.c_str());  // Only if it is empty.
}

void RunFolder::create() {
  fs::path part;
  for (const fs::path& name : folder_) {
    part /= name;
    std::error_code ignored;
    if (fs::exists(part, ignored)) continue;
    if (mkdir(part.c_str(), 0777) == 0) {
      created_.insert(created_.begin(), part);
    } else if (errno != EEXIST) {
      fail_with_errno("cannot make the folder " + part.string());
    }
  }
}

void RunFolder::lock() {
  // The lock is on the folder itself, and ends with the process: no stale lock file is ever left.
  lock_ = Descriptor(open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                     "cannot use " + folder_.string() + " as the run's folder");
  const bool locked = flock(lock_.get(), LOCK_EX | LOCK_NB) == 0;
  if (!locked && errno != EWOULDBLOCK) fail_with_errno("cannot lock " + folder_.string());
  // A failing run may have removed the folder since it was opened here.
  struct stat status{};
  if (!locked || (fstat(lock_.get(), &status) == 0 && status.st_nlink == 0)) {
    throw Error(folder_.string() + " is in use by another run; choose another --out");
  }
}

void RunFolder::read_checkpoint() {
  const bool has_spare = fs::exists(folder_ / spare_name);
  if (fs::exists(folder_ / checkpoint_name)) {
    try {
      checkpoint_ = Checkpoint::load(folder_ / checkpoint_name);
    } catch (const Error& error) {
      if (!has_spare) throw;
      throw Error(fmt::format("{}\nmove it away to resume from {}, of the round before",
                              error.what(), spare_name));
    }
  } else if (has_spare) {
    checkpoint_ = Checkpoint::load(folder_ / spare_name);
  } else {
    // A run that was killed in the middle of saving round 1 has a line, and no checkpoint.
    const fs::path metrics = folder_ / metrics_name;
    if (length_of_lines(metrics, 2) == length_of_lines(metrics, 1)) return;
    throw Error(folder_.string() + " holds a run, but no checkpoint to resume it from");
  }
  for (const auto& [name, text] : checkpoint_->notes) {
    if (name == best_round_note) read_number(text, best_round_);
    if (name.starts_with(best_loss_note))
      read_number(text, best_losses_[name.substr(best_loss_note.size())]);
  }
}

void RunFolder::begin(const std::optional<Preparation>& preparation, std::int64_t round) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    // What a killed run was writing, such as model.plan.0badcafe.part.
    const fs::path draft = entry.path().stem();
    if (entry.path().extension() == ".part" && std::ranges::count(run_files, draft.stem()) > 0) {
      fs::remove(entry);
    }
  }
  if (round == 1) {
    for (const char* name : {spare_name, checkpoint_name, best_weights_name, best_plan_name,
                             preparation_name, summary_name, report_name}) {
      fs::remove(folder_ / name);
    }
    if (preparation) preparation->save(folder_ / preparation_name);
  }
  const fs::path file = folder_ / metrics_name;
  const std::string failure = "cannot write " + file.string();
  metrics_.emplace(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), failure);
  if (ftruncate(metrics_->get(), static_cast<off_t>(length_of_lines(file, round - 1))) != 0) {
    fail_with_errno(failure);
  }
}

bool RunFolder::compete(std::int64_t round, const Evaluations& evaluations) {
  std::map<std::string, Evaluation> judges;
  if (evaluations.holdout) {
    judges = evaluations.holdout->sites;
  } else if (evaluations.test) {
    judges[""] = *evaluations.test;
  }
  // Two rounds are compared on the sites that evaluated both, or one would win by a hard site's
  // absence.
  double gain = 0;
  std::map<std::string, double> losses;
  for (const auto& [site, evaluation] : judges) {
    if (!std::isfinite(evaluation.loss)) return false;
    losses[site] = evaluation.loss;
    if (const auto best = best_losses_.find(site); best != best_losses_.end()) {
      gain += (best->second - evaluation.loss) * static_cast<double>(evaluation.rows);
    }
  }
  if (losses.empty() || (best_round_ > 0 && gain <= 0)) return false;
  best_round_ = round;
  best_losses_ = std::move(losses);
  return true;
}

void RunFolder::write_checkpoint(Checkpoint checkpoint) const {
  checkpoint.notes[best_round_note] = std::to_string(best_round_);
  for (const auto& [site, loss] : best_losses_) {
    checkpoint.notes[std::string(best_loss_note) + site] = fmt::format("{}", loss);
  }
  const fs::path file = folder_ / checkpoint_name;
  // Until the new one is whole, a resume finds the spare.
  if (fs::exists(file)) fs::rename(file, folder_ / spare_name);
  checkpoint.save(file);
}

void RunFolder::save(const Plan& model, const std::optional<Preparation>& preparation,
                     const RoundResult& round, const Evaluations& evaluations,
                     Checkpoint checkpoint) {
  if (!metrics_) begin(preparation, round.round);
  save_weights(folder_ / weights_name, model.weights());
  model.save(folder_ / plan_name);
  if (compete(round.round, evaluations)) {
    save_weights(folder_ / best_weights_name, model.weights());
    model.save(folder_ / best_plan_name);
  }

  const std::string failure = "cannot write " + (folder_ / metrics_name).string();
  metrics_->write(metrics_line(round, evaluations, best_round_), failure);
  if (fdatasync(metrics_->get()) != 0) fail_with_errno(failure);
  write_checkpoint(std::move(checkpoint));
}

bool is_onnx(const fs::path& path) {
  return lower_case(path.extension().string()) == ".onnx";
}

Plan load_model(const fs::path& path) {
  if (path.extension() == ".safetensors") {
    throw Error(path.string() + " holds only weights; give the run's folder, or its " + plan_name);
  }
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return Plan::load(path / plan_name);
  return is_onnx(path) ? load_onnx(path) : Plan::load(path);
}

std::optional<Preparation> load_preparation(const fs::path& path) {
  std::error_code ignored;
  const fs::path file =
      (fs::is_directory(path, ignored) ? path : path.parent_path()) / preparation_name;
  if (!fs::exists(file, ignored)) return {};
  return Preparation::load(file);
}

}  // namespace weft::cli
