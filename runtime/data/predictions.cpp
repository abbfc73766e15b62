// A model's output as a table of predictions.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>
#include <weft/ops.hpp>

#include "runtime/data/csv.hpp"
#include "runtime/data/label_checks.hpp"
#include "runtime/data/raw_data.hpp"

namespace weft {
namespace {

/// The columns of a table of predictions that one label gets. A cell is ready to be written.
struct PredictedColumns {
  std::vector<std::string> header;
  /// Appends the cells for a row's outputs, each after a delimiter.
  std::function<void(std::span<const double> outputs, char delimiter, std::string& text)> write;
};

std::string label_header(const data::Column& label, bool is_alone) {
  return is_alone ? "prediction" : data::text_field(label.name);
}

PredictedColumns predicted_number(const data::Column& label, bool is_alone) {
  return {{label_header(label, is_alone)},
          [&label](std::span<const double> outputs, char delimiter, std::string& text) {
            text += fmt::format("{}{:.9g}", delimiter, outputs[0] * label.scale() + label.mean);
          }};
}

PredictedColumns predicted_risk() {
  return {
      {"risk", "log_risk"}, [](std::span<const double> outputs, char delimiter, std::string& text) {
        text += fmt::format("{0}{1:.9g}{0}{2:.9g}", delimiter, std::exp(outputs[0]), outputs[0]);
      }};
}

/// It takes each class's probability. One of several labels gets only its positive class's column.
PredictedColumns predicted_class(const data::Column& label, bool is_alone) {
  std::vector<std::string> header{label_header(label, is_alone)};
  std::vector<std::string> fields;
  for (const std::string& name : label.categories) {
    if (is_alone) header.push_back(data::text_field("p(" + name + ")"));
    fields.push_back(data::text_field(name));
  }
  if (!is_alone) {
    header.push_back(data::text_field(fmt::format("p({}={})", label.name, label.categories[1])));
  }
  return {header,
          [fields, is_alone](std::span<const double> own, char delimiter, std::string& text) {
            text += delimiter;
            // A model that has diverged has no best class.
            if (!std::isnan(own[0])) {
              text += fields[static_cast<std::size_t>(std::ranges::max_element(own) - own.begin())];
            }
            for (const double probability : own.subspan(is_alone ? 0 : 1)) {
              text += fmt::format("{}{:.6f}", delimiter, probability);
            }
          }};
}

std::vector<PredictedColumns> predicted_columns(const data::Fitted& fitted) {
  const Task task = fitted.recipe.task;
  if (task == Task::survival) return {predicted_risk()};
  std::vector<PredictedColumns> columns;
  for (const data::Column* label : fitted.summary.labels()) {
    columns.push_back((task == Task::regression ? predicted_number : predicted_class)(
        *label, fitted.summary.more_labels.empty()));
  }
  return columns;
}

/// Writes the predictions as CSV or TSV. Each row is identified by its entry in `files`, or else in
/// `numbers`, or else by its position.
void write_predictions(const Preparation& preparation, const std::filesystem::path& file,
                       const Tensor& output, const std::vector<std::string>& files,
                       const std::vector<std::int64_t>& numbers) {
  const Task task = preparation.recipe().task;
  const std::int64_t width = data::outputs_per_row(preparation.fitted());
  if (preparation.recipe().kind == DataKind::text || task == Task::segmentation || width == 0 ||
      output.rank() == 0 || output.numel() != output.size(0) * width) {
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
  if (task == Task::binary) scores = stack({zeros_like(scores), scores}, 2);
  if (task == Task::binary || task == Task::classes) scores = exp(log_softmax(scores, -1));
  const std::vector<double> values = scores.values<double>();

  const char delimiter = data::delimiter_for(file);
  const std::vector<PredictedColumns> labels = predicted_columns(preparation.fitted());
  std::string text = files.empty() ? "row" : "file";
  for (const PredictedColumns& label : labels) {
    for (const std::string& name : label.header) text += delimiter + name;
  }
  const auto rows = static_cast<std::size_t>(std::int64_t{output.size(0)});
  std::span<const double> rest = values;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::int64_t number = numbers.empty() ? static_cast<std::int64_t>(row) + 1 : numbers[row];
    text += '\n' + (files.empty() ? std::to_string(number) : data::text_field(files[row]));
    const std::size_t each = values.size() / rows / labels.size();
    for (const PredictedColumns& label : labels) {
      label.write(rest.first(each), delimiter, text);
      rest = rest.subspan(each);
    }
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
