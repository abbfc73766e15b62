#include "actors/job/serve/packed_job.hpp"

#include <fstream>
#include <weft/files.hpp>
#include <weft/tokenizer.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/config/settings.hpp"
#include "actors/job/folder/saved_model.hpp"
#include "runtime/data/safetensors.hpp"
#include "runtime/data/summary.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

/// Reads one byte more than a job may have, so that a longer file is refused.
std::string read_job_text(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  std::string text(max_job_text_bytes + 1, '\0');
  in.read(text.data(), std::ssize(text));
  if (!in && !in.eof()) fail_with_errno("cannot read " + file.string());
  text.resize(static_cast<std::size_t>(in.gcount()));
  return text;
}

}  // namespace

PackedJob::PackedJob(const Submission& submission) {
  const bool is_file = !submission.file.empty();
  JobText& job = announcement_.job;
  job = {.name = is_file ? submission.file.stem().string().substr(0, max_job_name_bytes) : "job",
         .file_name = is_file ? submission.file.filename().string() : "the job",
         .text = is_file ? read_job_text(submission.file) : submission.text,
         .set = submission.set,
         .unset = submission.unset,
         .overrides_model = submission.model.has_value(),
         .overrides_loss = submission.loss.has_value()};
  if (!submission.name.empty()) job.name = submission.name;
  job.check_sizes();

  const Setting top =
      (is_file ? Setting::load(submission.file) : Setting::parse(job.text, job.file_name))
          .with_overrides(job.set, job.unset);
  if (submission.model) carry_plan(carried_model, *submission.model);
  if (submission.loss) carry_plan(carried_loss, *submission.loss);
  for (const CarriedKind kind : {carried_model, carried_weights, carried_loss, carried_tokenizer}) {
    const std::optional<Setting> key = find_dotted(top, carried_keys.at(kind).key);
    if (!key || sources_.contains(kind)) continue;
    const fs::path path = key->path();
    in_context(key->label(), [&] { carry_key(kind, path); });
  }
}

void PackedJob::carry_key(CarriedKind kind, const fs::path& path) {
  if (kind == carried_model || kind == carried_loss) {
    const auto [plan, info] = load_saved_model(path, true);
    return carry_plan(kind, with_info(plan, info));
  }
  if (kind == carried_tokenizer) {
    const fs::path file = fs::is_directory(path) ? path / "tokenizer.json" : path;
    Tokenizer::load(file);  // So that no file of another kind is sent by mistake.
    return carry(kind, file);
  }
  const Weights weights = data::map_weights(path);
  const std::optional<Preparation> preparation = preparation_of_weights(path);
  if (!preparation || load_weights_preparation(path)) return carry(kind, path);
  // Weft 0.1 kept the preparation in another file of the run's folder.
  const fs::path file = new_file(kind);
  data::write_safetensors(file, weights, {data::to_json(*preparation)});
  carry(kind, file);
}

fs::path PackedJob::new_file(CarriedKind kind) {
  if (!folder_) folder_.emplace(fs::temp_directory_path());
  return folder_->path() / carried_keys.at(kind).file;
}

void PackedJob::carry_plan(CarriedKind kind, const Plan& plan) {
  const fs::path file = new_file(kind);
  plan.save(file);
  carry(kind, file);
}

void PackedJob::carry(CarriedKind kind, const fs::path& file) {
  announcement_.files.push_back({kind, fs::file_size(file)});
  sources_[kind] = file;
}

}  // namespace weft::job
