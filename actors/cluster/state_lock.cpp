#include "actors/cluster/state_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <map>
#include <mutex>
#include <thread>
#include <weft/error.hpp>

namespace weft::actors {

std::shared_ptr<const void> lock_state_folder(const std::filesystem::path& folder) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, std::weak_ptr<const void>> held;
  const std::scoped_lock lock(mutex);
  std::erase_if(held, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const void>& entry = held[std::filesystem::weakly_canonical(folder)];
  if (auto own = entry.lock()) return own;

  const int opened = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0) {
    throw Error("cannot read " + folder.string() + ": " + std::generic_category().message(errno));
  }
  const std::shared_ptr<const void> own(new int(opened), [](const int* descriptor) {
    close(*descriptor);
    delete descriptor;
  });
  // A process that was just stopped may take a moment to end.
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  // Any other failure is that of a file system without locks, on which a site must still run.
  while (flock(opened, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (std::chrono::steady_clock::now() >= give_up) {
      throw Error(folder.string() +
                  " is the state folder of another site or coordinator, which is running. Each "
                  "needs its own, for its approvals, audit log and privacy ledgers: choose another "
                  "state_dir or --state");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  entry = own;
  return own;
}

}  // namespace weft::actors
