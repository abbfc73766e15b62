// A table's rows as a model's inputs. One number is kept for each cell, and categories are one-hot
// encoded a batch at a time.

#include <fmt/core.h>

#include <cmath>

#include "runtime/base/text.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/table_view.hpp"
#include "runtime/data/token_rows.hpp"

namespace weft::data {
namespace {

constexpr std::size_t max_batch_values = std::size_t{1} << 30;

std::size_t width_of(const Summary& summary) {
  std::size_t width = 0;
  for (const Column& known : summary.features) width += known.width();
  return width;
}

/// Whether to encode all rows at once. That makes steps faster, and lets a GPU keep the rows.
bool is_encoded_whole(const Summary& summary, std::size_t rows) {
  constexpr std::size_t few_values = std::size_t{1} << 21;
  const std::size_t width = width_of(summary);
  return (width <= 2 * summary.features.size() && width * rows <= max_batch_values) ||
         width * rows <= few_values;
}

/// One feature column, reduced to a number for each row.
struct EncodedColumn {
  std::size_t first = 0;  ///< The index of the column's first input feature.
  bool is_category = false;
  bool has_gap_input = false;
  /// For each row: a standardised number, or a category's number. NaN if it is missing.
  std::vector<float> values;
};

EncodedColumn encode_column(const TableView& view, const Column& known, std::size_t first) {
  const std::size_t column = view.column(known.name);
  // For a peer, table_drift_reason reports an empty column instead.
  if (view.reader() == Reader::owner && is_unexpectedly_empty(view, column, known)) {
    view.fail(fmt::format("column {} has no value in any row, and the model needs it",
                          quote(known.name)));
  }
  EncodedColumn encoded{first, !known.categories.empty(), known.gaps,
                        std::vector<float>(view.rows(), NAN)};
  const Numbering numbering(known.categories);
  std::vector<std::size_t> unseen;
  for (std::size_t row = 0; row < view.rows(); ++row) {
    const std::string_view cell = view.cell(row, column);
    if (cell.empty()) continue;
    if (!encoded.is_category) {
      encoded.values[row] = view.standardized(row, column, known);
    } else if (const auto number = numbering(cell)) {
      encoded.values[row] = static_cast<float>(*number);
    } else {
      unseen.push_back(row);
    }
  }
  if (view.reader() == Reader::owner) warn_of_other_unit(view, known);
  if (unseen.empty()) return encoded;
  detail::log(LogLevel::warning,
              fmt::format("{}: {}: {} was not seen in training, and counts as missing ({} such)",
                          view.grid().file, view.where(unseen[0], column),
                          quote(view.grid().at(unseen[0], column)), unseen.size()));
  return encoded;
}

/// Makes the rows of a RowSource.
struct Encoder {
  std::shared_ptr<const std::vector<EncodedColumn>> columns;
  std::size_t width = 0;
  std::optional<Dataset> labels;  ///< The labels, stored as this dataset's features.

  Dataset operator()(const std::vector<std::int64_t>& rows,
                     std::optional<std::uint64_t> /*key*/) const {
    if (width * rows.size() > max_batch_values) {
      throw Error(fmt::format("{} rows of {} values are over the limit of {} values at once",
                              rows.size(), width, max_batch_values));
    }
    std::vector<float> inputs(width * rows.size());
    for (const EncodedColumn& column : *columns) {
      for (std::size_t i = 0; i < rows.size(); ++i) {
        float* const out = &inputs[i * width + column.first];
        const float value = column.values[static_cast<std::size_t>(rows[i])];
        if (std::isnan(value)) {
          if (!column.is_category && column.has_gap_input) out[1] = 1;
        } else if (column.is_category) {
          out[static_cast<std::size_t>(value)] = 1;
        } else {
          out[0] = value;
        }
      }
    }
    const Tensor features = tensor(inputs, {rows.size(), width});
    return labels ? Dataset(features, labels->select(rows).features()) : Dataset(features);
  }
};

/// Whether a table of that many columns is the training table without its labels, which came last.
bool lacks_last_labels(std::int64_t columns, const Summary& summary) {
  std::set<std::string> lacking;
  for (const Column* label : summary.labels()) lacking.insert(label->name);
  if (columns + std::ssize(lacking) != summary.positions) return false;
  while (columns < summary.positions) lacking.erase(fmt::format("#{}", ++columns));
  return lacking.empty();
}

[[noreturn]] void refuse_class(const TableView& view, std::size_t row, std::size_t column,
                               const Column& known) {
  const std::string classes = quote_list(known.categories);
  const std::string cause =
      fmt::format("is none of the classes {}; rename can make it one of them", classes);
  if (view.reader() == Reader::owner) view.fail(row, column, cause);
  // Only the log gets the line number, which would tell the driver which row has the rare class.
  detail::log(LogLevel::warning,
              fmt::format("{}: {}: {} {}", view.grid().file, view.where(row, column),
                          quote(view.grid().at(row, column)), cause));
  view.fail(fmt::format(
      "the label {} has a class that is none of the classes {}, and which the site's log names. "
      "If it is rare, no site could report it: rename it to another class, remove its rows, or "
      "have the owner lower min_rows",
      quote(view.name(column)), classes));
}

}  // namespace

RowSource encode_table(const TableView& view, const Fitted& fitted, bool with_labels) {
  const Summary& summary = fitted.summary;
  const auto columns = static_cast<std::int64_t>(view.grid().width);
  // Without a header, a missing column would shift the later ones unnoticed.
  const bool lacks_only_label = !with_labels && lacks_last_labels(columns, summary);
  if (summary.positions > 0 && columns != summary.positions && !lacks_only_label) {
    view.fail(fmt::format("there are {} columns, where the training data had {} and no header",
                          columns, summary.positions));
  }
  if (fitted.recipe.text.tokenizer) return encode_text_column(view, fitted, with_labels);

  std::vector<EncodedColumn> encoded;
  Encoder encoder;
  for (const Column& known : summary.features) {
    if (known.width() > 0) encoded.push_back(encode_column(view, known, encoder.width));
    encoder.width += known.width();
  }
  encoder.columns = std::make_shared<const std::vector<EncodedColumn>>(std::move(encoded));
  if (with_labels) {
    encoder.labels.emplace(
        read_labels(view.grid(), label_columns(view, summary), fitted, view.reader()));
  }
  const RowSource rows(static_cast<std::int64_t>(view.rows()), encoder);
  return is_encoded_whole(summary, view.rows()) ? RowSource(rows.all()) : rows;
}

double prepared_row_bytes(const Fitted& fitted, std::int64_t rows) {
  if (const TextRecipe& text = fitted.recipe.text; text.tokenizer) {
    return static_cast<double>(text.max_length) * sizeof(std::int32_t);
  }
  const Summary& summary = fitted.summary;
  const bool is_whole = is_encoded_whole(summary, static_cast<std::size_t>(rows));
  return static_cast<double>((is_whole ? width_of(summary) : summary.features.size()) *
                             sizeof(float));
}

std::vector<std::size_t> label_columns(const TableView& view, const Summary& summary) {
  std::vector<std::size_t> columns;
  for (const Column* label : summary.labels()) columns.push_back(view.column(label->name));
  return columns;
}

Tensor read_labels(const Grid& grid, const std::vector<std::size_t>& columns, const Fitted& fitted,
                   Reader reader) {
  const TableView view(grid, fitted.recipe, reader);
  const Task task = fitted.recipe.task;
  std::vector<float> values(grid.rows() * columns.size());
  for (std::size_t i = 0; const Column* known : fitted.summary.labels()) {
    const std::size_t column = columns[i];
    const Numbering numbering(known->categories);
    for (std::size_t row = 0; row < grid.rows(); ++row) {
      view.require_value(row, column, "label");
      float& value = values[row * columns.size() + i];
      if (task == Task::regression) {
        value = view.standardized(row, column, *known);
      } else if (is_numeric_label(task, i)) {
        value = static_cast<float>(view.duration(row, column));
      } else if (const auto number = numbering(view.cell(row, column))) {
        value = static_cast<float>(*number);
      } else {
        refuse_class(view, row, column, *known);
      }
    }
    ++i;
  }
  if (columns.size() > 1) return tensor(values, {grid.rows(), columns.size()});
  return tensor(values).to(task == Task::classes ? DType::int64 : DType::float32);
}

}  // namespace weft::data
