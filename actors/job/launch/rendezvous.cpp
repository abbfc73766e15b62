#include "actors/job/launch/rendezvous.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <memory>

#include "actors/job/common/text.hpp"
#include "actors/net/address.hpp"
#include "runtime/base/digest.hpp"
#include "runtime/privacy/crypto.hpp"

namespace weft::job {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view rendezvous_prefix = ".weft-launch-";

std::string hex_digest(std::string_view text) {
  return detail::sha256_hex(std::as_bytes(std::span(text)));
}

/// Opens a rendezvous file, and throws unless only this user has access to it.
Descriptor open_private(const fs::path& file, int flags) {
  const std::string failure = "cannot open " + file.string();
  Descriptor opened(open(file.c_str(), flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600), failure);
  struct stat status{};
  if (fstat(opened.get(), &status) != 0) fail_with_errno(failure);
  if (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077) != 0) {
    throw Error(fmt::format(
        "{} is not a file that only this user can read and write, so it cannot hold the launch's "
        "secret; remove it, or give another --rendezvous",
        file.string()));
  }
  return opened;
}

/// Removes the files that killed launches have left. A new file may not be locked yet, so it stays.
void remove_stale_files(const fs::path& folder) {
  const auto old = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with(rendezvous_prefix)) continue;
    if (entry.last_write_time(ignored) > old) continue;
    try {
      const Descriptor file = open_private(entry.path(), O_RDWR);
      if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) fs::remove(entry, ignored);
    } catch (const Error&) {
      continue;  // It is another user's.
    }
  }
}

}  // namespace

std::optional<actors::RendezvousRecord> given_record(const std::string& rendezvous,
                                                     const Variables& variables) {
  constexpr std::size_t least_secret_size = 32;
  if (rendezvous.find(':') == std::string::npos || rendezvous.find('/') != std::string::npos) {
    return {};
  }
  const auto address = actors::Address::parse("meet at", rendezvous);
  if (address.port == 0 || address.host == actors::Address::same_user) {
    actors::fail_to("meet at", rendezvous,
                    "the ranks need rank 0's host, and a port that is not 0");
  }
  const auto secret = variables.find("WEFT_SECRET");
  if (secret == variables.end() || secret->second.size() < least_secret_size) {
    throw Error(fmt::format(
        "ranks that meet at an address need the same secret in WEFT_SECRET, of at least {} "
        "characters, and it is {}; make one with: openssl rand -hex 32",
        least_secret_size, secret == variables.end() ? "not set" : "shorter"));
  }
  return actors::RendezvousRecord{hex_digest(secret->second), {address.where()}};
}

std::string new_launch_secret() {
  return hex_digest(crypto::random_key());
}

std::vector<std::string> own_hosts(const std::string& interface) {
  constexpr std::size_t most_hosts = 32;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_with_errno("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::array<std::vector<std::string>, 3> by_preference;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    if (!interface.empty() && interface != entry->ifa_name) continue;
    const bool is_ipv4 = entry->ifa_addr->sa_family == AF_INET;
    if (!is_ipv4 && entry->ifa_addr->sa_family != AF_INET6) continue;
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ifa_addr, is_ipv4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                    text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    const actors::Address address{.host = text.data()};
    // A link-local address names an interface, which means nothing on another machine.
    if (address.host.find('%') != std::string::npos) continue;
    by_preference.at(address.is_loopback() ? 2 : is_ipv4 ? 0 : 1).push_back(address.host);
  }
  std::vector<std::string> hosts;
  for (const auto& group : by_preference) hosts.insert(hosts.end(), group.begin(), group.end());
  if (hosts.empty()) {
    throw Error(interface.empty() ? "this machine has no IP address"
                                  : "--interface: there is no IP address at " + quote(interface));
  }
  hosts.resize(std::min(hosts.size(), most_hosts));
  return hosts;
}

fs::path rendezvous_path(const fs::path& folder, const RankInfo& rank) {
  const std::string id =
      hex_digest(fmt::format("{}\n{}\n{}", geteuid(), rank.size, rank.launch_id));
  return folder / (std::string(rendezvous_prefix) + id.substr(0, 16));
}

actors::RendezvousRecord read_rendezvous(const fs::path& file) {
  // Opening the folder makes an NFS client forget that the file was missing.
  std::error_code ignored;
  const fs::directory_iterator listing(file.parent_path(), ignored);

  const Descriptor opened = open_private(file, O_RDONLY);
  std::string line(actors::max_launch_line_bytes, '\0');
  const ssize_t size = read(opened.get(), line.data(), line.size());
  if (size < 0) fail_with_errno("cannot read " + file.string());
  line.resize(static_cast<std::size_t>(size));
  return in_context(file.string(), [&] { return actors::RendezvousRecord::parse(line); });
}

RendezvousFile::RendezvousFile(fs::path file, const actors::RendezvousRecord& record)
    : file_(std::move(file)) {
  const fs::path folder = file_.parent_path();
  fs::path part;
  for (const fs::path& name : folder) {
    part /= name;
    // If this fails for a missing folder, opening the file fails too and reports it.
    if (mkdir(part.c_str(), 0777) == 0) created_.insert(created_.begin(), part);
  }
  remove_stale_files(folder);
  descriptor_ = open_private(file_, O_RDWR | O_CREAT);
  // Some cluster file systems have no locks. The launch's id alone then keeps launches apart.
  if (flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(fmt::format("another launch meets in {}; give this one another --rendezvous",
                            folder.string()));
  }
  const std::string failure = "cannot write " + file_.string();
  if (ftruncate(descriptor_.get(), 0) != 0) fail_with_errno(failure);
  descriptor_.write(record.line(), failure);
  // The file stays open, and other machines see only what has been synced.
  if (fdatasync(descriptor_.get()) != 0) fail_with_errno(failure);
}

RendezvousFile::~RendezvousFile() {
  unlink(file_.c_str());
  descriptor_ = {};  // On NFS, a file that is open keeps its folder from being empty.
  for (const fs::path& folder : created_) rmdir(folder.c_str());
}

}  // namespace weft::job
