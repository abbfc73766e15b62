#pragma once

// How the ranks of a launch find rank 0 and get their secret: from a file in a shared folder, or
// from a given address and the environment.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "actors/job/common/descriptor.hpp"
#include "actors/job/launch/launcher.hpp"
#include "actors/net/launch_messages.hpp"

namespace weft::job {

/// The record of a launch that meets at HOST:PORT. None if `rendezvous` is a folder. Throws if the
/// address is malformed, or WEFT_SECRET is missing or short.
std::optional<actors::RendezvousRecord> given_record(const std::string& rendezvous,
                                                     const Variables& variables);
/// A secret from the system's random generator.
std::string new_launch_secret();

/// This machine's IP addresses: IPv4, then IPv6, then loopback. Only those of `interface`, unless
/// it is empty. Throws if there is none.
std::vector<std::string> own_hosts(const std::string& interface);

/// The launch's own file in the folder, so that launches do not disturb each other.
std::filesystem::path rendezvous_path(const std::filesystem::path& folder, const RankInfo& rank);
/// Throws if the file is missing or incomplete, or another user could have read or written it.
actors::RendezvousRecord read_rendezvous(const std::filesystem::path& file);

/// Rank 0's file, which only its user can read, and which is locked while this object lives.
class RendezvousFile {
 public:
  /// Makes the folder if it is missing. Replaces the file of a launch that has ended, and throws if
  /// that launch still runs.
  RendezvousFile(std::filesystem::path file, const actors::RendezvousRecord& record);
  RendezvousFile(const RendezvousFile&) = delete;
  RendezvousFile& operator=(const RendezvousFile&) = delete;
  /// Removes the file, and the folders that were made for it if they are empty.
  ~RendezvousFile();

 private:
  std::filesystem::path file_;
  std::vector<std::filesystem::path> created_;  ///< The innermost first.
  Descriptor descriptor_;
};

}  // namespace weft::job
