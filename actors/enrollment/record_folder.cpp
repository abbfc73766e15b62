#include "actors/enrollment/record_folder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "actors/enrollment/proofs.hpp"
#include "runtime/base/text.hpp"
#include "runtime/data/input_file.hpp"

namespace weft::actors {
namespace {

constexpr const char* record_extension = ".record";

}  // namespace

RecordFolder RecordFolder::of_coordinator(const std::filesystem::path& state) {
  return RecordFolder(state / "enrollment");
}

RecordFolder RecordFolder::of_authority(const std::filesystem::path& authority) {
  return RecordFolder(authority / "tokens");
}

detail::FileLock RecordFolder::lock() const {
  detail::make_private_folder(path_);
  return detail::FileLock(path_ / "lock");
}

std::vector<std::string> RecordFolder::ids() const {
  std::vector<std::string> ids;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path_, error)) {
    if (entry.path().extension() == record_extension) ids.push_back(entry.path().stem());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Error(fmt::format("cannot read {}: {}", path_.string(), error.message()));
  }
  std::ranges::sort(ids);
  return ids;
}

std::optional<EnrollmentRecord> RecordFolder::read(const std::string& id) const {
  const std::filesystem::path file = file_of(id);
  std::error_code error;
  if (!std::filesystem::exists(file, error) && !error) return {};
  const std::string bytes = data::Input(file).read_rest();
  try {
    return decode_record(Body(bytes.begin(), bytes.end()));
  } catch (const Error& cause) {
    throw Error(fmt::format("{}: {}", file.string(), cause.what()));
  }
}

std::optional<EnrollmentRecord> RecordFolder::read_or_skip(const std::string& id) const {
  try {
    return read(id);
  } catch (const Error& error) {
    detail::log(LogLevel::warning, error.what());
    return {};
  }
}

void RecordFolder::write(const std::string& id, const EnrollmentRecord& record) const {
  const Body bytes = encode_record(record);
  detail::replace_file(file_of(id), {std::as_bytes(std::span(bytes))}, detail::Readers::owner);
}

void RecordFolder::remove(const std::string& id) const {
  std::error_code error;
  std::filesystem::remove(file_of(id), error);
  if (error)
    throw Error(fmt::format("cannot remove {}: {}", file_of(id).string(), error.message()));
}

void RecordFolder::remove_old() const {
  constexpr std::chrono::days kept{30};
  for (const std::string& id : ids()) {
    const std::optional<EnrollmentRecord> record = read_or_skip(id);
    if (record && record->query.empty() && record->expiry + kept < date_now()) remove(id);
  }
}

std::filesystem::path RecordFolder::file_of(const std::string& id) const {
  return path_ / (id + record_extension);
}

}  // namespace weft::actors
