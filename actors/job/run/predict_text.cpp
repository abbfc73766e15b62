#include "actors/job/run/predict_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <weft/ops.hpp>

#include "actors/job/common/text.hpp"
#include "runtime/data/table.hpp"
#include "runtime/data/token_rows.hpp"
#include "runtime/tensor/access.hpp"
#include "runtime/train/predictor.hpp"

namespace weft::job {
namespace {

bool names_table(const std::filesystem::path& file, const FileFormat& format) {
  std::filesystem::path name = lower_case(file.filename().string());
  if (name.extension() == ".gz") name = name.stem();
  return name.extension() == ".csv" || name.extension() == ".tsv" || !format.column.empty() ||
         format.delimiter || format.header;
}

/// What a model says of one text.
struct NextToken {
  std::int64_t id = 0;
  double probability = 0;
  double loss = 0;  ///< The mean over all tokens but the first. NaN for a text of one token.
};

/// `logits` is [length, vocabulary], for the first `length` of the row's `ids`.
NextToken next_token_of(const Tensor& logits, std::span<const std::int64_t> ids) {
  const Tensor scores = log_softmax(logits, 1);
  const std::int64_t length = logits.size(0);
  const std::vector<double> last = slice(scores, 0, length - 1, length).values<double>();
  const auto best = std::ranges::max_element(last);
  NextToken next{best - last.begin(), std::exp(*best), NAN};
  if (length == 1) return next;
  const Tensor labels = tensor(std::vector(ids.begin() + 1, ids.begin() + length), {length - 1, 1});
  next.loss = -mean(gather(slice(scores, 0, 0, length - 1), 1, labels)).item();
  return next;
}

}  // namespace

Texts load_texts(const Preparation& preparation, const std::filesystem::path& file,
                 const FileFormat& format) {
  data::Fitted fitted = preparation.fitted();
  std::string& column = fitted.recipe.text.column;
  const bool is_table = names_table(file, format);
  if (!is_table || !format.column.empty()) {
    column = is_table ? format.column : "#1";
    fitted.summary.positions = 0;
  }
  if (column.empty()) {
    throw Error(
        fmt::format("{} is a table, so --column must name its column of text", file.string()));
  }
  fitted.recipe.kind = DataKind::table;
  return {data::make_preparation(std::move(fitted)),
          is_table ? RawData::load(DataKind::table, file, format)
                   : RawData(data::load_line_table(file, format.encoding))};
}

Preparation with_one_length(const Preparation& preparation) {
  data::Fitted fitted = preparation.fitted();
  fitted.recipe.text.pad_to = data::padded_length(fitted.recipe.text);
  return data::make_preparation(std::move(fitted));
}

Tensor predict_next_tokens(const Plan& model, const Texts& texts,
                           const std::filesystem::path& out) {
  const detail::Untracked untracked;
  const Tokenizer& tokenizer = texts.preparation.recipe().text.tokenizer.value();
  const RowSource rows = texts.preparation.source(texts.rows, false);
  const std::vector<std::int64_t> numbers = texts.rows.raw().row_numbers();
  detail::Predictor predictor(model, rows.stored());

  const char delimiter = data::delimiter_for(out);
  std::string table = fmt::format("row{0}prediction{0}probability{0}tokens{0}loss\n", delimiter);
  std::vector<std::int64_t> chosen;
  for (std::int64_t start = 0; start < rows.size(); start += predictor.batch_size()) {
    const Dataset part = rows.range(start, predictor.batch_size());
    const Tensor logits = predictor(part).at(0);
    if (logits.rank() != 3) throw Error("the model must give [batch, sequence, vocabulary]");
    const NamedTensors features = part.named_features();
    const auto lengths = sum(features.at(data::mask_name), 1).values<std::int64_t>();
    for (std::int64_t i = 0; const std::int64_t length : lengths) {
      const auto own = [&](const Tensor& all) { return squeeze(slice(all, 0, i, i + 1), 0); };
      const NextToken next = next_token_of(slice(own(logits), 0, 0, length),
                                           own(features.at(data::ids_name)).values<std::int64_t>());
      table += fmt::format("{1}{0}{2}{0}{3:.6f}{0}{4}{0}{5}\n", delimiter, numbers[chosen.size()],
                           data::text_field(tokenizer.decode({&next.id, 1})), next.probability,
                           length, std::isnan(next.loss) ? "" : fmt::format("{:.6f}", next.loss));
      chosen.push_back(next.id);
      ++i;
    }
  }
  data::save_table_text(out, std::move(table));
  return tensor(chosen);
}

}  // namespace weft::job
