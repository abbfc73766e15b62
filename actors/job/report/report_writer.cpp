#include "actors/job/report/report_writer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/job/config/confinement.hpp"
#include "actors/job/report/page.hpp"

namespace weft::job {

ReportWriter::ReportWriter(std::filesystem::path folder, const JobConfig& job,
                           const RunControl& control)
    : control_(control),
      folder_(std::move(folder)),
      summary_{.state = "running",
               .settings = job.source.value().flattened(),
               .gradients = to_string(job.training.gradient_report())} {
  if (job.preparation) summary_.classes = job.preparation->classes();
  if (const auto* confinement = job.source.value().confinement())
    summary_.title = confinement->title;
  if (!job.listen) return;
  // --listen overrides these settings.
  std::erase_if(summary_.settings, [](const auto& setting) {
    return setting.first.starts_with("simulate.") || setting.first == "coordinator.listen";
  });
  summary_.settings.emplace_back("coordinator.listen", to_toml(*job.listen));
}

void ReportWriter::round_saved(std::int64_t round, const Evaluations& evaluations) {
  const auto& [test, holdout] = evaluations;
  if (test || holdout) {
    const Evaluation& evaluation = test ? *test : holdout->all;
    summary_.confusion = evaluation.confusion;
    summary_.confusion_of = fmt::format("After round {}, on {}", round,
                                        test ? "the test rows" : "the sites' held-out rows");
    if (!evaluation.label_aucs.empty() || !evaluation.mean_site_label_aucs.empty()) {
      summary_.confusion_of += ", with all the labels of a row counted together";
    }
  }
  if (Clock::now() >= next_) write();
}

void ReportWriter::record_outcome(const std::function<void()>& rounds) {
  try {
    rounds();
  } catch (const Stopped&) {
    end("interrupted");
    throw;
  } catch (const std::exception& error) {
    end(fmt::format("failed: {}", error.what()));
    throw;
  }
  end(final_state_);
}

void ReportWriter::end(const std::string& state) {
  summary_.state = state;
  if (next_ != Clock::time_point::min()) write();
}

void ReportWriter::write() {
  const Clock::time_point start = Clock::now();
  try {
    write_atomically(folder_ / summary_name, to_json(summary_));
    write_atomically(folder_ / report_name, report_page({ReportedRun::load(folder_)}));
  } catch (const std::exception& error) {
    if (!std::exchange(has_warned_, true))
      control_.warn(fmt::format("no report: {}", error.what()));
  }
  // Each write rereads all the rounds, so pause long enough that writing stays a small part of a
  // long run's time.
  constexpr int pause_factor = 50;
  next_ = start +
          std::max<Clock::duration>(pause_factor * (Clock::now() - start), std::chrono::seconds(1));
}

}  // namespace weft::job
