#pragma once

// The little that the queue needs of SQLite. Failures are thrown as an Error that names the file.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace weft::job {

/// One connection to a database, whose commits are on the disk when they return. Not thread-safe.
class Database {
 public:
  using Value = std::variant<std::optional<std::int64_t>, std::string_view>;

  /// A row of a query's result. It is valid only during the call that gets it.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

    /// Each reads the next column.
    std::int64_t integer() { return optional_integer().value_or(0); }
    std::optional<std::int64_t> optional_integer();
    std::string text();

   private:
    sqlite3_stmt* statement_;
    int column_ = 0;
  };

  explicit Database(const std::filesystem::path& file);

  /// Runs statements that have no parameters.
  void run_script(const char* sql);
  /// Runs one statement with `values` bound to its parameters, and gives `on_row` each row.
  void run(std::string_view sql, std::initializer_list<Value> values = {},
           const std::function<void(Row)>& on_row = {});
  /// The first column of the statement's last row, or 0 if it gives none.
  std::int64_t integer(std::string_view sql, std::initializer_list<Value> values = {});
  /// Commits all that `changes` does, or nothing if it throws.
  void transaction(const std::function<void()>& changes);

 private:
  void check(int status) const;

  std::filesystem::path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
};

}  // namespace weft::job
