#include "actors/node/policy/job_review.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "actors/node/policy/model_summary.hpp"
#include "actors/node/policy/proposal.hpp"
#include "actors/node/policy/site_catalog.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"
#include "runtime/data/token_rows.hpp"
#include "runtime/data/tokenizer_pipeline.hpp"
#include "runtime/plan/plan_data.hpp"
#include "runtime/train/dp_sgd.hpp"

namespace weft::actors {
namespace {

using Lines = std::vector<std::string>;

/// Below these counts, the review warns that rows can easily be reconstructed from an update.
constexpr double few_rows_in_update = 100;
constexpr std::int64_t few_rows_in_step = 8;
/// Above this, differential privacy promises next to nothing.
constexpr double weak_epsilon = 10;

std::string counted(double count, std::string_view one, std::string_view many) {
  return fmt::format("{:.0f} {}", count, count == 1 ? one : many);
}

std::string rows_text(double count) {
  return counted(count, "row", "rows");
}

std::string all_quoted(Lines names) {
  for (std::string& name : names) name = data::quote(name);
  return fmt::format("{}", fmt::join(names, ", "));
}

/// Formats a titled section, with each paragraph on lines of its own, indented and broken at
/// spaces.
std::string section(std::string_view title, const Lines& paragraphs) {
  constexpr std::size_t width = 96;
  std::string text = fmt::format("{}\n", title);
  for (const std::string& paragraph : paragraphs) {
    const std::string printable = detail::printable(paragraph);
    std::string_view rest = printable;
    for (std::string_view indent = "  "; !rest.empty(); indent = "    ") {
      std::size_t end = rest.size() <= width ? rest.size() : rest.rfind(' ', width);
      if (end == std::string_view::npos) end = std::min(rest.find(' '), rest.size());
      text += fmt::format("{}{}\n", indent, rest.substr(0, end));
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
  }
  return text;
}

/// The facts of one request at one site, from which each section is written.
class Review {
 public:
  Review(const ApprovalRequest& request, const JobRequest& job_request,
         const PublishedDataset& dataset)
      : request_(request),
        job_request_(job_request),
        dataset_(dataset),
        job_(job_request.job),
        recipe_(job_request.recipe),
        rows_(rows_in(dataset.rows)),
        training_rows_(std::round(rows_ * (1 - job_request.holdout.fraction))) {}

  std::string text() const {
    if (job_request_.only_evaluates()) return evaluation_text();
    std::string text = section("Who asks", who()) + section("Which data", data());
    if (job_ != nullptr) {
      const Plan model = recipe_ ? proposed_model(*job_, *recipe_) : job_->config.model;
      text += section("The model, by layers", summarize_layers(model));
      if (const Lines lines = fine_tuning(); !lines.empty()) text += section("Fine-tuning", lines);
      text += section("The training", training());
    }
    return text + section("What leaves this site", leaves()) +
           section("What protects it", protection()) + section("The risk", risk());
  }

 private:
  double rows_in(const PublishedDataset::Rows& rows) const {
    const auto count = static_cast<double>(row_count(rows));
    if (!recipe_ || recipe_->kind != DataKind::text) return count;
    const TextRecipe& tokens = recipe_->text;
    const std::int64_t each =
        tokens.tokenizer ? data::characters_per_token * tokens.max_length : recipe_->context;
    return std::floor(std::max(0.0, count - 1) / static_cast<double>(each));
  }

  std::string evaluation_text() const {
    const Lines what{
        fmt::format(
            "An evaluation of a finished model. Nothing is trained. Its fixed weights have the "
            "digest {:.12}.",
            job_->evaluation_only.value().weights),
        "An approval lets no training round run, and no other weights be scored. It lasts until "
        "you reject it, so the same evaluation may be repeated, also on rows that you add."};
    Lines protects{"No noise is added to the metrics."};
    add_withholding(protects);
    protects.emplace_back(request_.authenticated ? "The link is encrypted."
                                                 : "The link is not encrypted.");
    return section("Who asks", who()) + section("What is asked", what) +
           section("Which data", data()) +
           section("The model, by layers", summarize_layers(job_->config.model)) +
           section("What leaves this site",
                   {"The number of rows, and how well the model does on them: " + metrics(),
                    "No weights and no statistics of the columns."}) +
           section("What protects it", protects) +
           section("The risk",
                   {"The coordinator chose the weights. A dishonest one can choose them so that "
                    "the metrics reveal facts about single rows.",
                    "Two evaluations of data that differs by one row can reveal that row's label "
                    "and score."});
  }

  /// What an evaluation sends. The driver of a training job chooses the task in each round.
  std::string metrics() const {
    const std::int64_t least = dataset_.min_rows.value_or(PublishedDataset::default_min_rows);
    std::string text =
        "its loss, metrics such as accuracy, AUC or the mean error, and the sums that their "
        "confidence intervals need.";
    if (recipe_ && recipe_->task == Task::segmentation) {
      text += " Also how many pixels of each class there are, and are found.";
    }
    if (job_->method.secure_aggregation || dataset_.secure_aggregation) return text;
    text += " With classes, also ";
    if (dataset_.min_rows.value_or(1) == 1) text += "how often each was taken for another, and ";
    if (least <= 1) return text + "each row's score and label.";
    return text + fmt::format(
                      "the model's scores by label, in bins of at least {} rows: each bin's count, "
                      "mean and spread.",
                      least);
  }

  /// Which rows a job evaluates on, unless it draws them.
  std::string evaluated_rows() const {
    if (const PublishedDataset::Rows* test = job_request_.test_split(dataset_)) {
      return fmt::format("It tests the model on your test split of {}, {}.",
                         rows_text(rows_in(*test)),
                         job_request_.only_evaluates()
                             ? "and reads no other row for as long as you publish that split"
                             : "which is never trained on");
    }
    return job_request_.holdout.rows == HeldRows::all
               ? "It tests the model on all those rows."
               : "It tests the model on all those rows, since you publish no test split.";
  }

  const char* does() const {
    return job_request_.only_evaluates() ? "predicts" : "learns to predict";
  }

  Lines who() const {
    if (request_.authenticated) {
      return {fmt::format("{}, whose certificate proves that name.", request_.driver)};
    }
    return {
        fmt::format("A coordinator that calls itself {}. The link has no TLS, so nothing proves "
                    "that name, and an approval holds for anyone who gives it.",
                    request_.driver)};
  }

  std::string arrays_read() const {
    const char* const usual = "It reads all the features of each row, and its label.";
    if (job_ == nullptr) return usual;
    const std::vector<Port> inputs = job_->config.model.inputs();
    const std::vector<Port> of_loss = job_->config.loss.inputs();
    const std::size_t outputs = job_->config.model.outputs().size();
    if (inputs.size() == 1 && of_loss.size() == outputs + 1) return usual;
    Lines names;
    for (const Port& input : inputs) names.push_back(data::quote(input.name));
    for (std::size_t i = outputs; i < of_loss.size(); ++i)
      names.push_back(data::quote(of_loss[i].name));
    names.resize(std::min(names.size(), 2 * Dataset::max_tensors));
    return fmt::format("It reads these parts of each row: {}.", fmt::join(names, ", "));
  }

  std::string tokenizer() const {
    const Tokenizer& own = recipe_.value().text.tokenizer.value();
    return fmt::format("Its tokenizer is {} with {} tokens, and has the fingerprint {:.12}.",
                       own.pipeline().kind(), own.vocab_size(), own.fingerprint());
  }

  Lines data() const {
    Lines lines{fmt::format("The dataset {}, which has {}.", data::quote(request_.dataset),
                            rows_text(rows_))};
    if (!recipe_) {
      lines.push_back(arrays_read());
    } else if (recipe_->kind == DataKind::text && recipe_->text.tokenizer) {
      lines.push_back(fmt::format(
          "It reads the whole text, in rows of {} tokens, so the number of rows is an estimate. It "
          "{} each next token.",
          recipe_->text.max_length, does()));
    } else if (recipe_->task == Task::segmentation) {
      lines.emplace_back("It reads every image, and its mask.");
    } else if (recipe_->kind == DataKind::text) {
      lines.push_back(
          fmt::format("It reads the whole text, in rows of {} characters.", recipe_->context));
    } else if (recipe_->kind == DataKind::images) {
      lines.push_back(recipe_->more_labels.empty()
                          ? "It reads every image, and its label."
                          : fmt::format("It reads every image, and the labels {}.",
                                        all_quoted(recipe_->label_columns())));
    } else if (const data::ChosenColumns columns = columns_of(job_request_, dataset_);
               columns.label.empty() && columns.features.empty()) {
      lines.emplace_back("The job names a column that this table lacks, so it would fail.");
    } else if (columns.label.empty()) {
      lines.push_back(fmt::format("It reads the column {}, and {} each next token of it.",
                                  data::quote(columns.features[0]), does()));
    } else {
      lines.push_back(fmt::format("It {} the column{} {}.", does(),
                                  columns.label.size() > 1 ? "s" : "", all_quoted(columns.label)));
      lines.push_back(
          fmt::format("It reads these columns to do so: {}.", all_quoted(columns.features)));
    }
    if (recipe_ && recipe_->text.tokenizer) lines.push_back(tokenizer());
    if (recipe_ && singles_out_cells(*recipe_)) {
      lines.emplace_back(
          "It renames some values, or counts them as missing, which can show whether a row has "
          "them. weft review --details lists those values.");
    }
    if (job_request_.holdout.rows != HeldRows::drawn) lines.push_back(evaluated_rows());
    if (const Holdout& holdout = job_request_.holdout; holdout.fraction > 0) {
      lines.push_back(fmt::format(
          "About {:.3g}% of the rows are kept out of training, to test the model on{}.",
          100 * holdout.fraction,
          holdout.group.empty() ? "" : ", chosen by the column " + data::quote(holdout.group)));
    }
    if (const std::int64_t folds = job_request_.holdout.folds; folds > 0) {
      lines.push_back(fmt::format(
          "It is a cross-validation: the job runs {0} times, and keeps other rows out each time. "
          "So "
          "every row is trained on and tested on, and one approval covers all {0} runs.",
          folds));
    }
    return lines;
  }

  double batch_size() const {
    return std::max(1.0,
                    std::min(static_cast<double>(job_->config.schedule.batch), training_rows_));
  }

  double steps() const {
    const Schedule& schedule = job_->config.schedule;
    if (schedule.steps) return static_cast<double>(*schedule.steps);
    return static_cast<double>(schedule.epochs) * std::ceil(training_rows_ / batch_size());
  }

  double rows_in_update() const { return std::min(training_rows_, steps() * batch_size()); }

  Lines fine_tuning() const {
    const detail::PlanData& model = job_->config.model.data();
    double bytes = 0;
    for (const auto& [name, role, value] : model.weights) {
      if (model.digests.contains(name)) bytes += static_cast<double>(value.spec.bytes());
    }
    Lines lines;
    if (bytes > 0) {
      lines.push_back(fmt::format(
          "The model has {:.1f} MB of frozen weights, which training does not change. This site "
          "keeps them in its state_dir for this coordinator's later jobs, within "
          "limits.frozen_cache_bytes.",
          bytes / 1e6));
    }
    if (job_->method.alternates_factors) {
      lines.emplace_back(
          "It has LoRA adapters. Each round trains and sends one of an adapter's two matrices, in "
          "turn.");
    }
    return lines;
  }

  Lines training() const {
    const std::string planned =
        job_->rounds > 0
            ? fmt::format("The coordinator plans {}.",
                          counted(static_cast<double>(job_->rounds), "round", "rounds"))
            : "The coordinator does not say how many rounds it plans.";
    const bool is_exact = job_request_.holdout.fraction == 0 && !job_->method.privacy;
    const std::string made_of = rows_in_update() == 1
                                    ? "One row makes each update"
                                    : fmt::format("{}{} make each update", is_exact ? "" : "About ",
                                                  rows_text(rows_in_update()));
    const char* const kept =
        job_->method.keeps_optimizer_state
            ? " Between rounds it keeps the optimiser's state, which is computed from your rows "
              "and affects later updates. That state is never sent, and stays under jobs/ in the "
              "state_dir until you remove it."
            : "";
    return {
        planned + " In each round this site trains the model, and sends back one update." + kept,
        fmt::format("{}, in {} of up to {}.", made_of, counted(steps(), "step", "steps"),
                    rows_text(batch_size())),
        "An approval lasts until you reject it. Until then the coordinator may run this job "
        "for more rounds, or again, also on rows that you add. To reject it later does not "
        "take back what has left."};
  }

  Lines leaves() const {
    Lines lines;
    const bool has_survey = job_ == nullptr || !job_->method.privacy;
    if (recipe_ && has_survey && !recipe_->predicts_next_token()) lines.push_back(statistics());
    if (recipe_ && has_survey && recipe_->counts_classes) {
      lines.emplace_back(
          "Before training: how many training rows each class has. The loss's class weights are "
          "computed from all sites' counts, whose sums become a part of the model's files.");
    }
    if (job_ == nullptr) {
      lines.emplace_back("Nothing else: training would need an approval of its own.");
      return lines;
    }
    const detail::Method& method = job_->method;
    lines.push_back(fmt::format(
        "Each round: the update, which is the model's weights after training on your rows{}; the "
        "number of rows{}.",
        method.personal.empty() ? "" : ", without its personal layers",
        method.privacy ? ""
                       : "; their mean loss; and a checksum that shows whether they have changed"));
    if (recipe_ && recipe_->task == Task::survival && !method.privacy) {
      lines.emplace_back("Each round: the number of events in training, which that mean is over.");
    }
    if (job_request_.holdout.holds_rows()) {
      lines.push_back("Each round: how well the model does on the rows that are kept out: " +
                      metrics());
    }
    return lines;
  }

  std::string statistics() const {
    if (recipe_->text.tokenizer) {
      return "Before training: the name of the column to predict, and its different values, or "
             "their "
             "count, mean and spread.";
    }
    if (recipe_->task == Task::segmentation) {
      return "Before training: the different values in the masks, and the mean and spread of the "
             "pixels.";
    }
    if (recipe_->kind == DataKind::text) return "Before training: which characters the text has.";
    if (recipe_->kind == DataKind::images) {
      return "Before training: the names of the classes, and the mean and spread of the pixels.";
    }
    return "Before training: the names of those columns; for each column of numbers or dates, "
           "their count, "
           "mean and spread; and for each other column, the different values that it has. These "
           "become a part of the finished model's files.";
  }

  /// The epsilon that the planned rounds would spend. None if it cannot be computed in advance.
  std::optional<double> planned_epsilon() const {
    const Privacy& privacy = job_->method.privacy.value();
    if (privacy.epsilon) return privacy.epsilon;
    if (job_->rounds < 1 || training_rows_ < 1) return {};
    try {
      const detail::Spending round = detail::spending_for(
          privacy, job_->config.schedule, static_cast<std::int64_t>(training_rows_), 0);
      PrivacyAccountant accountant;
      accountant.add(round.noise, round.sample_rate, Dim(round.steps) * job_->rounds);
      return accountant.epsilon(privacy.delta);
    } catch (const Error&) {
      return {};  // The job is then refused when it is installed.
    }
  }

  void add_withholding(Lines& lines) const {
    const std::int64_t least = dataset_.min_rows.value_or(PublishedDataset::default_min_rows);
    if (least <= 1) {
      lines.emplace_back("With min_rows = 1, a value or statistic may be that of one row.");
    } else if (const std::string& group = job_request_.holdout.group; !group.empty()) {
      lines.push_back(fmt::format(
          "Values and statistics of fewer than {} people stay here. The column {} says who is who.",
          least, data::quote(group)));
    } else {
      lines.push_back(fmt::format(
          "Values and statistics of fewer than {0} rows stay here. This counts rows, and not "
          "people: "
          "a rare value of one person with {0} rows does leave. If people have several rows, ask "
          "for a job whose `group` names the column of their ids.",
          least));
    }
    if (least <= 1 || !recipe_ || recipe_->kind != DataKind::table || recipe_->text.tokenizer ||
        job_request_.only_evaluates()) {
      return;
    }
    lines.emplace_back(
        "A column that looks like names or ids stays here too, although it is listed above. That "
        "is "
        "a guess, which can miss one: if the list has a column that must not leave, reject the "
        "job, "
        "and ask for one that ignores it.");
  }

  Lines protection() const {
    Lines lines;
    if (job_ != nullptr && job_->method.privacy) {
      const std::optional<double> epsilon = planned_epsilon();
      lines.push_back(fmt::format(
          "Differential privacy: this site adds noise to each update. {}",
          epsilon ? fmt::format("The planned rounds come to epsilon {:.3g} at delta {:g}; a lower "
                                "epsilon reveals less.",
                                *epsilon, job_->method.privacy->delta)
                  : "Its epsilon is not known in advance."));
    } else if (job_ != nullptr) {
      lines.emplace_back("No differential privacy: no noise is added to the updates.");
    }
    if (job_ != nullptr && job_->method.secure_aggregation) {
      lines.push_back(
          fmt::format("Secure aggregation: the coordinator sees only the sum of the updates of at "
                      "least {} sites.",
                      job_->method.secure_aggregation->threshold));
    } else if (job_ != nullptr) {
      lines.emplace_back("No secure aggregation: the coordinator sees this site's own update.");
    }
    add_withholding(lines);
    lines.emplace_back(request_.authenticated ? "The link is encrypted."
                                              : "The link is not encrypted.");
    return lines;
  }

  Lines private_risk() const {
    Lines lines;
    if (planned_epsilon().value_or(HUGE_VAL) > weak_epsilon) {
      lines.push_back(
          fmt::format("WARNING: unless its epsilon is below about {:g}, differential privacy "
                      "protects little, and an update could be turned back into rows.",
                      weak_epsilon));
    }
    lines.emplace_back(
        "Only differential privacy (DP) bounds what a dishonest coordinator learns. Its epsilon is "
        "for one row: a person with k rows is protected at about k times that.");
    if (const double delta = job_->method.privacy.value().delta; delta * rows_ >= 1) {
      lines.push_back(
          fmt::format("WARNING: a delta of {:g} is large for {}: it allows a whole row to leak.",
                      delta, rows_text(rows_)));
    }
    lines.push_back(dataset_.privacy
                        ? fmt::format("Your budget keeps all jobs together within epsilon {:g}.",
                                      dataset_.privacy->epsilon)
                        : "Each further round or run reveals more, and nothing limits the total "
                          "unless you give "
                          "the dataset a privacy budget.");
    return lines;
  }

  Lines risk() const {
    if (job_ == nullptr)
      return {"Two surveys of data that differs by one row can reveal that row."};
    if (job_->method.privacy) return private_risk();
    Lines lines;
    if (rows_in_update() < few_rows_in_update) {
      lines.push_back(fmt::format(
          "WARNING: an update is made of only {}, so it can be turned back into {}.",
          rows_text(rows_in_update()), rows_in_update() == 1 ? "that row, exactly" : "those rows"));
    } else if (batch_size() < few_rows_in_step) {
      lines.push_back(
          fmt::format("WARNING: a step uses only {}, so an update can be turned back into rows.",
                      rows_text(batch_size())));
    } else if (steps() == 1) {
      lines.emplace_back(
          "WARNING: an update is a single step, so it can be turned back into rows.");
    }
    lines.emplace_back(
        "The coordinator chooses the weights that each round starts from. A dishonest one can "
        "choose them so that an update can be turned back into rows, however many went into it.");
    lines.emplace_back(
        "Only differential privacy (DP) bounds what a dishonest coordinator learns, and this job "
        "has none. Approve it only if you trust the coordinator not to try.");
    return lines;
  }

  const ApprovalRequest& request_;
  const JobRequest& job_request_;
  const PublishedDataset& dataset_;
  const Install* job_;
  const std::optional<Recipe>& recipe_;
  double rows_;
  double training_rows_;
};

}  // namespace

data::ChosenColumns columns_of(const JobRequest& job_request, const PublishedDataset& dataset) {
  const auto* test = job_request.only_evaluates() ? job_request.test_split(dataset) : nullptr;
  const auto* rows = std::get_if<RawData>(test != nullptr ? test : &dataset.rows);
  if (rows == nullptr || !job_request.recipe) return {};
  try {
    return data::raw_for(*job_request.recipe, *rows)
        .chosen_columns(*job_request.recipe, job_request.holdout);
  } catch (const Error&) {
    return {};  // The driver learns which column is missing only once the owner has consented.
  }
}

std::string review_of(const ApprovalRequest& request, const JobRequest& job_request,
                      const PublishedDataset& dataset) {
  return Review(request, job_request, dataset).text();
}

std::string details_of(const JobRequest& job_request) {
  constexpr std::size_t most = std::size_t{4} << 20;
  std::ostringstream out;
  out << job_request.proposal.text;
  for (const Plan& plan : job_request.plans()) out << '\n' << plan;
  const std::string text = std::move(out).str();
  return text.size() <= most ? text : text.substr(0, most) + "\n(cut at 4 MiB)\n";
}

}  // namespace weft::actors
