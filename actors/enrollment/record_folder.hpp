#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "actors/enrollment/certificate_messages.hpp"
#include "runtime/base/file.hpp"

namespace weft::actors {

/// A folder with one file for each EnrollmentRecord. A write is atomic, and is on the disk when it
/// returns. Several processes may use the folder at once: hold lock() from a read to its write.
class RecordFolder {
 public:
  /// The records in a coordinator's state folder, and those in an authority's folder.
  static RecordFolder of_coordinator(const std::filesystem::path& state);
  static RecordFolder of_authority(const std::filesystem::path& authority);

  const std::filesystem::path& path() const { return path_; }
  /// Creates the folder if need be, and waits for its lock.
  detail::FileLock lock() const;

  /// Sorted.
  std::vector<std::string> ids() const;
  /// Throws, naming the file, if the record is damaged.
  std::optional<EnrollmentRecord> read(const std::string& id) const;
  /// As read(), but logs a damaged record and returns none, so that it hides no other.
  std::optional<EnrollmentRecord> read_or_skip(const std::string& id) const;
  void write(const std::string& id, const EnrollmentRecord& record) const;
  void remove(const std::string& id) const;
  /// Removes the records that expired over 30 days ago, except those of requests that still wait.
  void remove_old() const;

 private:
  explicit RecordFolder(std::filesystem::path path) : path_(std::move(path)) {}
  std::filesystem::path file_of(const std::string& id) const;

  std::filesystem::path path_;
};

}  // namespace weft::actors
