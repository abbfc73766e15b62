#include "actors/node/policy/audit_log.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>

#include "runtime/base/file.hpp"
#include "runtime/base/text.hpp"

namespace weft::actors {
namespace {

constexpr int audit_log_version = 1;
constexpr std::size_t max_text_bytes = 1024;

std::string to_line(const Identity* driver, const Event& event) {
  nlohmann::ordered_json json;
  const auto text = [&](const char* key, const std::string& value) {
    if (!value.empty()) json[key] = value.substr(0, max_text_bytes);
  };
  json["weft_audit"] = audit_log_version;
  json["time"] = utc_now();
  text("event", event.event);
  text("what", event.what);
  if (driver != nullptr) {
    json["driver"] = driver->name;
    json["authenticated"] = driver->authenticated;
  }
  for (const std::string& name : event.datasets) {
    json["datasets"].push_back(name.substr(0, max_text_bytes));
  }
  text("fingerprint", event.fingerprint);
  text("request", event.request);
  if (event.round) json["round"] = *event.round;
  text("to", event.to);
  if (event.bytes) json["bytes"] = *event.bytes;
  text("reason", event.reason);
  return json.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace) + '\n';
}

/// Whether the line must be synced to disk, so that it survives a power cut. A stream sends tensors
/// in every step, and cannot wait for the disk each time; the line that opened their dataset is
/// synced.
bool needs_sync(const Event& event) {
  if (event.event == "sent") return event.what != "tensor";
  return event.event == "opened" || event.event == "approved" || event.event == "rejected";
}

/// Adds all of the line, or none of it. Returns 0, or the errno. The file is opened each time, so
/// that its owner may move it away.
int append_whole(const std::filesystem::path& file, std::string_view line, bool sync) {
  const int out = ::open(file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (out < 0) return errno;
  const off_t before = ::lseek(out, 0, SEEK_END);
  int failure = 0;
  while (failure == 0 && !line.empty()) {
    const ssize_t written = ::write(out, line.data(), line.size());
    if (written >= 0) line.remove_prefix(static_cast<std::size_t>(written));
    if (written < 0 && errno != EINTR) failure = errno;
  }
  // A pipe or a device cannot be synced.
  if (failure == 0 && sync && ::fdatasync(out) != 0 && errno != EINVAL) failure = errno;
  if (failure != 0) std::ignore = ::ftruncate(out, before);
  if (::close(out) != 0 && failure == 0) failure = errno;
  return failure;
}

}  // namespace

std::string utc_now() {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)));
}

void append_to_audit_log(const std::filesystem::path& state_dir, const Identity* driver,
                         const Event& event) {
  const std::filesystem::path file = state_dir / "audit.jsonl";
  if (const int failure = append_whole(file, to_line(driver, event), needs_sync(event))) {
    throw Error(fmt::format("cannot write the audit log {}: {}", file.string(),
                            std::generic_category().message(failure)));
  }
}

AuditLog::AuditLog(std::string node, std::filesystem::path folder)
    : node_(std::move(node)), folder_(std::move(folder)) {
  if (folder_.empty()) return;
  detail::make_private_folder(folder_);
  append_to_audit_log(folder_, nullptr, {"started"});
}

void AuditLog::record(const Identity& driver, const Event& event) const {
  if (folder_.empty()) return;
  try {
    append_to_audit_log(folder_, &driver, event);
  } catch (const Error& error) {
    detail::log(LogLevel::error, fmt::format("{}: {}", node_, error.what()));
    throw Error("the site cannot write its audit log, and lets nothing leave until it can");
  }
}

void AuditLog::show(const Proposal& unapproved, const std::vector<Plan>& plans) {
  if (folder_.empty() || shown_ == unapproved.fingerprint) return;
  std::ostringstream out;
  out << "fingerprint " << unapproved.fingerprint << "\n\n" << unapproved.text;
  for (const Plan& plan : plans) out << '\n' << plan;
  const std::string text = out.str();
  try {
    detail::replace_file(folder_ / "unapproved.txt", {std::as_bytes(std::span(text))},
                         detail::Readers::owner);
    shown_ = unapproved.fingerprint;
  } catch (const Error& error) {
    detail::log(LogLevel::error, fmt::format("{}: {}", node_, error.what()));
  }
}

}  // namespace weft::actors
