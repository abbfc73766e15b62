#pragma once

// Preprocessing: how raw data becomes a model's input, identically at every site and in every later
// prediction.
//
// Calls work on the calling thread, and wait only for the disk. Data that does not fit throws an
// Error.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include <weft/raw_data.hpp>
#include <weft/row_source.hpp>
#include <weft/tokenizer.hpp>
#include <weft/training.hpp>

namespace weft {

namespace data {
struct Fitted;
}

/// The label of a position that must not count: padding, or a pixel that is not labelled. It is
/// PyTorch's default `ignore_index`. Give it to the loss too.
inline constexpr std::int64_t ignored_label = -100;

/// How an image becomes a row: it is scaled with its proportions kept, cropped, and normalised.
struct ImageRecipe {
  static constexpr std::int64_t max_side = 1024;
  static constexpr std::int64_t max_resize = 4096;
  static constexpr double min_deviation = 1e-6;
  /// For segmentation, a `resize` that scales only the sides that are shorter than the crop.
  static constexpr std::int64_t own_size = -1;
  static constexpr std::int64_t max_scan_channels = 16;
  static constexpr std::int64_t max_mask_value = 65'535;

  std::int64_t channels = 3;  ///< Or 1, for grey. A NIfTI file may have up to 16.
  std::int64_t height = 224;
  std::int64_t width = 224;
  /// The shorter side's length before the crop. If 0, the image just covers the crop, or for
  /// segmentation is stretched to the crop's size.
  std::int64_t resize = 0;
  /// For each channel, of values from 0 to 1. If both are empty, they are computed from the
  /// training images.
  std::vector<double> mean;
  std::vector<double> deviation;
  /// Augmentation, in training only: crop at a random position instead of the centre, and mirror
  /// half of the time.
  bool random_crop = false;
  bool random_flip = false;

  // For Task::segmentation.
  std::int64_t depth =
      0;  ///< The slices of a volume. 0 if the rows have only a height and a width.
  /// The classes' names by their values in the masks. If empty, each value that the masks have is a
  /// class. Either way, the classes are numbered in the order of their values.
  std::map<std::int64_t, std::string> classes;
  /// The masks' value for a pixel that has no class. It gets `ignored_label`.
  std::optional<std::int64_t> unlabelled;
};

/// How a text becomes token ids. A batch has the int64 features "input_ids", "attention_mask" and
/// "token_type_ids", each [batch, sequence] and padded on the right. A model takes those it names.
struct TextRecipe {
  static constexpr std::int64_t longest = 65'536;

  std::optional<Tokenizer> tokenizer;  ///< Without one, the other members do not apply.
  std::string column;                  ///< For a table: the text, which is its only feature.
  /// The most tokens in a row. A longer cell is truncated. A plain text is cut into such rows.
  std::int64_t max_length = 128;
  /// The length that every row is padded to, as differential privacy and a model of a fixed length
  /// need. If 0, each batch is padded to its own longest row.
  std::int64_t pad_to = 0;
  /// If empty: the tokenizer's pad token, or else its end of text, or else the id 0.
  std::string pad_token;
};

/// A job's settings for preprocessing raw data. A column is given by its name, in any letter case,
/// or as "#3" for the third.
struct Recipe {
  DataKind kind = DataKind::table;
  Task task = Task::classes;

  // For a table.
  std::string label;
  /// If empty: every named column but the label, the holdout's group and those in `ignore`.
  std::vector<std::string> features;
  std::vector<std::string> ignore;
  /// Columns that hold categories whatever they look like. Columns of words need no mention.
  std::vector<std::string> categories;
  /// Cells that stand for no value, as an empty one always does.
  std::vector<std::string> missing = {"?",   "NA",  "N/A",  "n/a", "#N/A",
                                      "NaN", "nan", "NULL", "null"};
  /// Replacements for cell values, in every categorical column. Changing a numeric column is an
  /// error: that needs `rename_by_column`.
  std::map<std::string, std::string> rename;

  // For a text.
  std::int64_t context = 64;  ///< Characters per row. Each one's label is the next character.

  /// For images. `rename`, `rename_by_column` and `positive` apply to images too. `label` and
  /// `missing` apply to a table that lists images.
  ImageRecipe images;

  /// Replacements for cell values, by column. They take precedence over `rename`.
  std::map<std::string, std::map<std::string, std::string>> rename_by_column;
  /// With two classes, the class that gets the number 1. If empty, the second in order.
  std::string positive;
  /// Columns whose values may differ widely from site to site. In any other column, values that
  /// look like another unit or another spelling are an error.
  std::vector<std::string> varies_by_site;

  /// For a table with a column of text, and for a text that is read as tokens.
  TextRecipe text;

  /// For a table with several label columns: those after `label`. The labels are then [batch,
  /// columns], and the task is binary or a regression. For Task::survival, `label` is the time, and
  /// the only one here is the event.
  std::vector<std::string> more_labels;
  /// Whether each site reports how many of its training rows each class has, which
  /// Preparation::balanced_weights needs.
  bool counts_classes = false;

  /// `label`, if there is one, and then `more_labels`.
  std::vector<std::string> label_columns() const;
  /// Whether each token's label is the next token, as it is for tokens without a `label`.
  bool predicts_next_token() const {
    return text.tokenizer && (kind == DataKind::text || label.empty());
  }
};

/// A recipe fitted to data. It holds each numeric column's mean and deviation, the categories and
/// the classes. Immutable, cheap to copy, and thread-safe.
class Preparation {
 public:
  /// Fits a recipe to data at home. weft::survey does the same over sites.
  static Preparation fit(const Recipe& recipe, const RawData& rows, const Holdout& holdout = {});

  const Recipe& recipe() const;
  /// The input that the model must accept. For tokens it is "input_ids", at its greatest length.
  Port input() const;
  /// The names of the classes by their numbers, or a text's characters. None for a regression, or
  /// for predicting tokens. With several label columns, those of the first.
  const std::vector<std::string>& classes() const;
  /// The second of two classes, if the recipe names it as positive or they are plainly 0 and 1, no
  /// and yes, or false and true. Otherwise empty.
  const std::string& positive_class() const;
  /// The features that were read as categories.
  std::vector<std::string> category_columns() const;
  /// A regression's labels are standardised. Multiply a prediction error by this scale to get it in
  /// the label's own unit.
  double label_scale() const;
  /// The names of the label columns, in the order of the labels. None if the label is no column.
  std::vector<std::string> label_names() const;
  /// The label_scale() of each label column.
  std::vector<double> label_scales() const;
  /// The weights that make each class count equally in a loss, from the training rows of all sites.
  /// For classes, rows / (classes * the class's rows), as in scikit-learn. For binary labels, each
  /// label's `pos_weight`: its negative rows / its positive rows. Empty unless the recipe
  /// `counts_classes`.
  std::vector<double> balanced_weights() const;

  /// Converts raw rows to features and labels. A category that the preparation has not seen counts
  /// as missing, and is logged. Any other cell that does not fit is an error, with its line and
  /// column. So is an empty column, unless the training data makes that likely.
  Dataset apply(const RawData& rows) const;
  /// The same for rows that need no label. For tokens, it gives "input_ids".
  Tensor features(const RawData& rows) const;
  /// Like apply() or features(), but images are decoded, tokens padded, and many categories one-hot
  /// encoded, only when a batch asks for them.
  RowSource source(const RawData& rows, bool with_labels = true) const;
  /// Writes a model's output for a table or images as CSV, or as TSV if the file's name ends in
  /// .tsv: each row's class and the classes' probabilities, or its value in the label's own unit.
  /// `files`, from RawData::files, take the place of the rows' numbers.
  void save_predictions(const std::filesystem::path& file, const Tensor& output,
                        const std::vector<std::string>& files = {}) const;
  /// The same for the output of `rows`. Each prediction has its image's name, or its row's number
  /// in the table, where empty rows count too.
  void save_predictions(const std::filesystem::path& file, const Tensor& output,
                        const RawData& rows) const;

  /// Replaces the file atomically.
  void save(const std::filesystem::path& file) const;
  /// Throws if the file is damaged, or of another version.
  static Preparation load(const std::filesystem::path& file);

  /// For Weft's own use.
  explicit Preparation(std::shared_ptr<const data::Fitted> fitted) : fitted_(std::move(fitted)) {}
  const data::Fitted& fitted() const { return *fitted_; }

 private:
  std::shared_ptr<const data::Fitted> fitted_;
};

}  // namespace weft
