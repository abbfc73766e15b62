// A model's output as a table of predictions.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <weft/ops.hpp>

#include "runtime/data/csv.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft {
namespace {

/// Writes the predictions as CSV or TSV. Each row is identified by its entry in `files`, or else in
/// `numbers`, or else by its position.
void write_predictions(const Preparation& preparation, const std::filesystem::path& file,
                       const Tensor& output, const std::vector<std::string>& files,
                       const std::vector<std::int64_t>& numbers) {
  const std::vector<std::string>& classes = preparation.classes();
  const data::Column& label = preparation.fitted().summary.label;
  const Task task = preparation.recipe().task;
  const auto width = static_cast<std::int64_t>(task == Task::classes ? classes.size() : 1);
  if (preparation.recipe().kind == DataKind::text || output.rank() == 0 ||
      output.numel() != output.size(0) * width) {
    throw Error(
        fmt::format("predictions need a table or images, and {} values a row; the output is {}",
                    width, to_string(output.shape())));
  }
  if (const std::size_t named = files.size() + numbers.size();
      named > 0 && output.size(0) != named) {
    throw Error(fmt::format("there are {} {}, and the output is {}", named,
                            files.empty() ? "rows" : "files", to_string(output.shape())));
  }
  Tensor scores = reshape(output, {output.size(0), width}).to(DType::float64);
  if (task == Task::binary) scores = cat({zeros_like(scores), scores}, 1);
  const std::vector<double> values =
      (task == Task::regression ? scores : exp(log_softmax(scores, 1))).values<double>();

  const char delimiter = data::delimiter_for(file);
  std::string text = fmt::format("{}{}prediction", files.empty() ? "row" : "file", delimiter);
  std::vector<std::string> fields;
  for (const std::string& name : classes) {
    text += delimiter + data::text_field("p(" + name + ")");
    fields.push_back(data::text_field(name));
  }
  const std::size_t step = task == Task::regression ? 1 : fields.size();
  for (std::size_t row = 0; row < values.size() / step; ++row) {
    const std::span<const double> own(&values[row * step], step);
    const std::int64_t number = numbers.empty() ? static_cast<std::int64_t>(row) + 1 : numbers[row];
    text += '\n' + (files.empty() ? std::to_string(number) : data::text_field(files[row]));
    text += delimiter;
    if (task == Task::regression) {
      text += fmt::format("{:.9g}", own[0] * label.scale() + label.mean);
      continue;
    }
    // A model that has diverged has no best class.
    if (!std::isnan(own[0])) {
      text += fields[static_cast<std::size_t>(std::ranges::max_element(own) - own.begin())];
    }
    for (const double probability : own) text += fmt::format("{}{:.6f}", delimiter, probability);
  }
  data::save_table_text(file, text + '\n');
}

}  // namespace

void Preparation::save_predictions(const std::filesystem::path& file, const Tensor& output,
                                   const std::vector<std::string>& files) const {
  write_predictions(*this, file, output, files, {});
}

void Preparation::save_predictions(const std::filesystem::path& file, const Tensor& output,
                                   const RawData& rows) const {
  write_predictions(*this, file, output, rows.files(), rows.raw().row_numbers());
}

}  // namespace weft
