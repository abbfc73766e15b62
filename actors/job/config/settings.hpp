#pragma once

// Strict reading of TOML files. Every error names the file, the line and the key.

#include <any>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>
#include <weft/error.hpp>
#include <weft/source.hpp>

namespace weft::job {

/// The upper limit for any count in a job, such as rounds or steps.
inline constexpr std::int64_t max_count = 1'000'000'000;

struct Confinement;

/// A value in a TOML file. Asking for it as another type, or outside its range, throws.
class Setting {
 public:
  /// The table at the top of a file.
  static Setting load(const std::filesystem::path& file);
  /// The same for text that a program has put together. Errors give `name` and the key, without a
  /// line. Relative paths start at the current folder.
  static Setting parse(std::string_view text, const std::string& name);
  /// The same for the text of a file that is elsewhere. Errors give `name` and the line.
  static Setting parse_file(std::string_view text, const std::string& name);

  /// A copy of the whole document, without the keys in `unset` and then with each "KEY=VALUE" of
  /// `set`, as the flags --unset and --set take them. Errors about such a key name its flag, and
  /// its relative paths start at the current folder. Call this on the table at the top.
  Setting with_overrides(const std::vector<std::string>& set,
                         const std::vector<std::string>& unset = {}) const;
  /// A key such as `model.layers[0].out`, and a value for it from this document or another.
  struct Change;
  /// A copy of the whole document with these changes, in order. Call this on the table at the top.
  Setting with_changes(const std::vector<Change>& changes) const;

  /// Puts the whole document, and its later copies, under these rules. Call this before reading any
  /// key.
  void confine(std::shared_ptr<const Confinement> confinement);
  /// Null unless the document is confined.
  const Confinement* confinement() const;

  /// Makes the key at `path`, from the top table, stand for an object in memory, and removes the
  /// keys `replaced` beside it. Adds the tables on the way. Call this before reading any key.
  void put(const std::vector<std::string>& path, std::any object,
           const std::vector<std::string_view>& replaced = {});
  /// The object that this key stands for, or null.
  template <class T>
  const T* object() const {
    return std::any_cast<T>(any_object());
  }

  bool boolean() const;
  std::int64_t integer(std::int64_t least,
                       std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  /// The number must be finite. An integer is accepted.
  double number(double least = std::numeric_limits<double>::lowest(),
                double most = std::numeric_limits<double>::max()) const;
  double positive_number() const;
  /// Throws if the string is empty.
  std::string text() const;
  /// The file that the key names. In a confined document, Confinement::find_file decides.
  std::filesystem::path path() const;
  /// The same without any confinement: a relative path starts at the folder of the TOML file, or
  /// for
  /// --set at the current folder.
  std::filesystem::path unconfined_path() const;

  /// The position of this text among `names`.
  std::size_t choice(const std::vector<std::string_view>& names) const;
  /// The row of `table` whose `name` is this text.
  template <class Rows>
  const auto& choose(const Rows& table) const {
    std::vector<std::string_view> names;
    names.reserve(table.size());
    for (const auto& row : table) names.push_back(row.name);
    return table[choice(names)];
  }

  bool is_text() const;
  bool is_table() const;
  bool is_list() const;
  /// Whether it is a table that is written in braces.
  bool is_inline_table() const;
  std::vector<Setting> list() const;

  /// Returns this table. Throws if it has a key that is not among `keys`, and suggests the nearest
  /// of them.
  Setting with_keys(const std::vector<std::string_view>& keys) const;
  std::optional<Setting> find(std::string_view key) const;
  /// Throws if the key is missing.
  Setting operator[](std::string_view key) const;
  /// All the keys and values, for a table whose keys the user chooses.
  std::vector<std::pair<std::string, Setting>> entries() const;

  /// Each key of this table and of the tables in it, by its name(), with its value as TOML. In the
  /// order of the file.
  std::vector<std::pair<std::string, std::string>> flattened() const;
  /// The value as TOML, on one line. For the table at the top, the text of a whole file.
  std::string toml() const;
  /// The flag, such as "--set seed=1", that gave this value. Empty if none did.
  std::string flag() const;

  /// The setting's file and line, as the source location of the ops that it describes.
  Caller caller() const;
  /// The full key, such as "train.batch".
  const std::string& name() const;
  /// The location and the key, such as "job.toml:12: train.batch".
  std::string label() const;
  /// Throws an Error whose message is label(), followed by `complaint`, such as "must be even".
  [[noreturn]] void fail(std::string_view complaint) const;

 private:
  struct Node;
  explicit Setting(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  static Setting read(std::string_view text, const std::filesystem::path& file, bool is_file);
  const std::any* any_object() const;
  /// "job.toml:12", or the name alone if there is no line to show.
  std::string location() const;
  [[noreturn]] void expected(std::string_view what) const;

  std::shared_ptr<const Node> node_;
};

struct Setting::Change {
  std::string key;
  std::optional<Setting> value;  ///< None removes the key.
  Setting source;                ///< Where the change is written, for an error about its key.
};

/// `text` as a TOML string.
std::string to_toml(std::string_view text);

}  // namespace weft::job
