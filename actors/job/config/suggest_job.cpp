// `weft init`: a first job for a data file, sized by what the file holds.

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <weft/files.hpp>
#include <weft/job.hpp>

#include "actors/job/common/errors.hpp"
#include "actors/job/common/text.hpp"
#include "actors/job/config/raw_data.hpp"
#include "runtime/data/label_checks.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

/// A numeric label with more distinct values than this is treated as a regression target.
constexpr std::size_t most_numbered_classes = 20;

/// The parts of the suggested job file that depend on the data.
struct JobSections {
  std::string data;
  std::string model;
  std::string files;
  Task task = Task::classes;
};

std::string perceptron(std::int64_t outputs) {
  return fmt::format(R"(  {{ type = "linear", out = 64 }},
  {{ type = "relu" }},
  {{ type = "linear", out = {} }},  # A score for each class or label, or a value to predict.
]
)",
                     outputs);
}

std::string column_to_toml(const std::string& name) {
  const bool numbered = name.size() > 1 && name == column_of(name.substr(1)) && name[1] != '0';
  return numbered ? name.substr(1) : to_toml(name);
}

std::string columns_to_toml(std::vector<std::string> names) {
  std::ranges::transform(names, names.begin(), column_to_toml);
  return fmt::format("[{}]", fmt::join(names, ", "));
}

std::optional<Preparation> try_fit(Recipe recipe, Task task, const RawData& rows) {
  recipe.task = task;
  try {
    return Preparation::fit(recipe, rows);
  } catch (const Error&) {
    return {};
  }
}

/// Sets the recipe's label columns, and for survival its task.
void set_labels(const DataDescription& given, Recipe& recipe) {
  recipe.label = column_of(given.label.value());
  for (const std::string& word : given.more_labels) recipe.more_labels.push_back(column_of(word));
  if (!given.event) return;
  if (!given.more_labels.empty()) throw Error("--event goes with one --label, which is the time");
  recipe.task = Task::survival;
  recipe.more_labels = {column_of(*given.event)};
}

std::string labels_to_toml(const Recipe& recipe) {
  if (recipe.task == Task::survival) {
    return fmt::format("{{ time = {}, event = {} }}", column_to_toml(recipe.label),
                       column_to_toml(recipe.more_labels[0]));
  }
  return recipe.more_labels.empty() ? column_to_toml(recipe.label)
                                    : columns_to_toml(recipe.label_columns());
}

/// Where the event's values do not show which one is the event, this takes either. The job's author
/// must then choose: see describe_labels.
Preparation fit_survival(Recipe recipe, const RawData& rows) {
  Recipe of_event = recipe;
  of_event.ignore.push_back(std::exchange(of_event.label, recipe.more_labels[0]));
  of_event.more_labels.clear();
  const auto event = try_fit(of_event, Task::binary, rows);
  if (event && event->positive_class().empty()) recipe.positive = event->classes()[1];
  return Preparation::fit(recipe, rows);
}

/// The comment that opens [data]. It does not guess an event, since that could reverse all risks.
std::string describe_labels(const Preparation& fitted) {
  if (fitted.recipe().positive.empty()) return fmt::format("# This gives {}.", describe(fitted));
  const std::vector<std::string>& values = fitted.fitted().summary.more_labels[0].categories;
  return fmt::format(
      "# Uncomment the line whose value says that the event happened:\n"
      "# positive = {}\n# positive = {}",
      to_toml(values[0]), to_toml(values[1]));
}

/// Fits a preparation with the task that suits the labels best.
Preparation fit_likeliest(const Recipe& recipe, const RawData& rows) {
  if (recipe.task == Task::survival) return fit_survival(recipe, rows);
  if (!recipe.more_labels.empty()) {
    if (const auto binary = try_fit(recipe, Task::binary, rows)) return *binary;
    Recipe numeric = recipe;
    numeric.task = Task::regression;
    return in_context("several labels must each have two classes, or all be numbers",
                      [&] { return Preparation::fit(numeric, rows); });
  }
  const auto classes = try_fit(recipe, Task::classes, rows);
  if (classes && classes->classes().size() <= most_numbered_classes) return *classes;
  const auto regression = try_fit(recipe, Task::regression, rows);
  return regression ? *regression : Preparation::fit(recipe, rows);
}

JobSections suggest_for_table(const DataDescription& given) {
  const RawFile file{DataKind::table, given.file, given.format};
  const RawData rows = file.load();
  if (!given.label) throw Error("a table needs --label, with a column's name or its number");
  Recipe recipe;
  set_labels(given, recipe);
  for (const std::string& word : given.ignore) recipe.ignore.push_back(column_of(word));
  for (const std::string& word : given.categories) recipe.categories.push_back(column_of(word));

  const Preparation fitted = fit_likeliest(recipe, rows);
  const std::string table = fmt::format(
      R"([data]
{}
label = {}  # A column is a name, or a number from 1.
ignore = {}  # Every other column is a feature. List ids here, and all that gives the label away.
categories = {}  # Columns whose numbers are codes. Those of words need no mention.
# missing = ["?", "NA", "-999"]
# rename = {{ smoker = {{ "Y" = "yes" }} }}  # For each column, cells to read as others.

)",
      describe_labels(fitted), labels_to_toml(recipe), columns_to_toml(recipe.ignore),
      columns_to_toml(recipe.categories));
  return {table, "layers = [\n" + perceptron(data::outputs_per_row(fitted.fitted())),
          raw_file_to_toml(file), fitted.recipe().task};
}

JobSections suggest_for_text(const DataDescription& given) {
  const RawFile file{DataKind::text, given.file, {given.format.encoding}};
  const Preparation fitted = Preparation::fit({DataKind::text}, file.load());
  return {fmt::format("[data]\n# This gives {}.\nkind = \"text\"\ncontext = {}\n\n",
                      describe(fitted), fitted.recipe().context),
          fmt::format(R"(layers = [
  {{ type = "embedding", count = {0}, out = 64 }},
  {{ type = "positions" }},
  {{ type = "transformer", heads = 4, feedforward = 256, dropout = 0, causal = true }},
  {{ type = "linear", out = {0} }},  # A score for each character that may come next.
]
)",
                      fitted.classes().size()),
          raw_file_to_toml(file)};
}

JobSections suggest_for_images(const DataDescription& given) {
  RawFile file{DataKind::images, given.file, given.format};
  file.format.column = column_of(file.format.column);
  const RawData rows = file.load();
  Recipe recipe{.kind = DataKind::images, .images = {.height = 64, .width = 64}};
  std::string label;
  if (!fs::is_directory(given.file)) {
    if (!given.label) throw Error("a list needs --label, with a column's name or its number");
    set_labels(given, recipe);
    label = fmt::format("label = {}\n", labels_to_toml(recipe));
  }
  const Preparation fitted =
      label.empty() ? Preparation::fit(recipe, rows) : fit_likeliest(recipe, rows);
  const std::string table = fmt::format(
      R"([data]
{}
kind = "images"
{}size = 64  # Or [height, width]. Each image is scaled to cover that, and its middle is cut out.
channels = 3  # Or 1, for grey.
# resize = 72  # Scales the shorter side to this, and so leaves more room for the crop.
# random_crop = true
# random_flip = true
# mean = [0.485, 0.456, 0.406]  # For a pretrained model; by default, those of the images.
# std = [0.229, 0.224, 0.225]

)",
      describe_labels(fitted), label);
  const std::string body = R"(layers = [
  { type = "conv2d", out = 16, kernel = 3, stride = 2, padding = 1 }, { type = "relu" },
  { type = "conv2d", out = 32, kernel = 3, stride = 2, padding = 1 }, { type = "relu" },
  { type = "adaptive_avg_pool2d", out = 4 }, { type = "flatten" },
)";
  return {table, body + perceptron(data::outputs_per_row(fitted.fitted())), raw_file_to_toml(file),
          fitted.recipe().task};
}

JobSections suggest_for_arrays(const DataDescription& given) {
  if (!given.label) throw Error("an array needs --label, with the file of its labels");
  if (given.event || !given.more_labels.empty()) {
    throw Error("--event and a second --label are for columns; an array has one file of labels");
  }
  const Dataset rows = load_dataset(given.file, fs::path(*given.label));
  const Tensor labels = rows.labels().value_or(Tensor());
  if (labels.numel() == 0) throw Error(*given.label + " has no rows");
  const bool regression = is_floating(labels.dtype());
  const auto per_row = [&](const Tensor& all) { return std::int64_t{all.numel()} / rows.size(); };
  const std::int64_t outputs =
      regression ? per_row(labels)
                 : std::clamp<std::int64_t>(std::ranges::max(labels.values<std::int64_t>()), 1,
                                            1'000'000) +
                       1;
  return {"",
          fmt::format("input = [{}]\n# normalize = {{ mean = 0, std = 1 }}  # Set it for pixels.\n"
                      "layers = [\n{}",
                      per_row(rows.features()), perceptron(outputs)),
          fmt::format("features = {}\nlabels = {}\n", to_toml(fs::absolute(given.file).string()),
                      to_toml(fs::absolute(*given.label).string())),
          regression ? Task::regression : Task::classes};
}

std::string_view usual_loss(Task task) {
  if (task == Task::survival) return "cox";
  if (task == Task::binary) return "bce_with_logits";
  return task == Task::regression ? "mse" : "cross_entropy";
}

JobSections sections_for(const DataDescription& given) {
  std::error_code ignored;
  if (fs::is_directory(given.file, ignored) || !given.format.column.empty()) {
    return suggest_for_images(given);
  }
  fs::path name = lower_case(given.file.string());
  if (name.extension() == ".gz") name = name.stem();
  if (name.extension() == ".npy" || name.extension() == ".safetensors" ||
      name.string().ends_with("-ubyte")) {
    return suggest_for_arrays(given);
  }
  return name.extension() == ".txt" && !given.label ? suggest_for_text(given)
                                                    : suggest_for_table(given);
}

}  // namespace

}  // namespace weft::job

std::string weft::suggest_job(const DataDescription& data) {
  const job::JobSections sections = job::sections_for(data);
  return fmt::format(
      R"(# Train with: weft train THIS.toml --out runs/first
# docs/jobs.md, docs/data.md and docs/images.md list every key.

{}[model]
{}
[train]
dataset = "data"  # The name under which each site publishes its rows.
loss = "{}"
optimizer = {{ type = "adam", lr = 0.003 }}
batch = 64
epochs = 1  # At each site, in each round.

[federation]
rounds = 10
# sites = ["127.0.0.1:7701", "127.0.0.1:7702"]  # Real sites, in place of [simulate].

[simulate]  # Shares the data out among sites on this machine.
sites = 2
{}
[evaluate]
holdout = 0.2  # Each site keeps this share of its rows out of training, and evaluates on it.
# group = "patient"  # Rows of a table that agree in this column stay on one side.
)",
      sections.data, sections.model, job::usual_loss(sections.task), sections.files);
}
