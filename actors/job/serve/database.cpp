#include "actors/job/serve/database.hpp"

#include <fmt/format.h>
#include <sqlite3.h>

#include <weft/error.hpp>

namespace weft::job {

std::optional<std::int64_t> Database::Row::optional_integer() {
  const int column = column_++;
  if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return {};
  return sqlite3_column_int64(statement_, column);
}

std::string Database::Row::text() {
  const int column = column_++;
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  const auto size = static_cast<std::size_t>(sqlite3_column_bytes(statement_, column));
  return bytes != nullptr ? std::string(bytes, size) : "";
}

Database::Database(const std::filesystem::path& file)
    : file_(file), connection_(nullptr, sqlite3_close) {
  sqlite3* opened = nullptr;
  const int status =
      sqlite3_open_v2(file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  connection_.reset(opened);
  check(status);
  // An operator may be reading the file with the sqlite3 command.
  sqlite3_busy_timeout(opened, 10'000);
  // The cache is in KiB. The system's own cache serves the rest.
  run_script(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
      "PRAGMA cache_size = -128");
}

void Database::run_script(const char* sql) {
  check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

void Database::run(std::string_view sql, std::initializer_list<Value> values,
                   const std::function<void(Row)>& on_row) {
  sqlite3_stmt* prepared = nullptr;
  check(sqlite3_prepare_v2(connection_.get(), sql.data(), static_cast<int>(sql.size()), &prepared,
                           nullptr));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(prepared, sqlite3_finalize);
  int position = 0;
  for (const Value& value : values) {
    ++position;
    if (const auto* text = std::get_if<std::string_view>(&value)) {
      // A null pointer would bind NULL. The null destructor is SQLITE_STATIC.
      check(sqlite3_bind_text64(prepared, position, text->empty() ? "" : text->data(), text->size(),
                                nullptr, SQLITE_UTF8));
    } else if (const auto& number = std::get<0>(value)) {
      check(sqlite3_bind_int64(prepared, position, *number));
    }
  }
  int status = sqlite3_step(prepared);
  for (; status == SQLITE_ROW; status = sqlite3_step(prepared)) {
    if (on_row) on_row(Row(prepared));
  }
  if (status != SQLITE_DONE) check(status);
}

std::int64_t Database::integer(std::string_view sql, std::initializer_list<Value> values) {
  std::int64_t result = 0;
  run(sql, values, [&](Row row) { result = row.integer(); });
  return result;
}

void Database::transaction(const std::function<void()>& changes) {
  run_script("BEGIN IMMEDIATE");
  try {
    changes();
    run_script("COMMIT");
  } catch (...) {
    // This fails harmlessly if the error has rolled the transaction back already.
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Database::check(int status) const {
  if (status == SQLITE_OK) return;
  throw Error(fmt::format("cannot use {}: {}", file_.string(), sqlite3_errmsg(connection_.get())));
}

}  // namespace weft::job
