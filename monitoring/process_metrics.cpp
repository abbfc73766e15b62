#include "monitoring/process_metrics.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <utility>

#include "monitoring/instruments.hpp"

namespace weft::monitoring {
namespace {

/// When the library was loaded, in seconds since 1970.
const double load_time =
    std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();

void record_cpu_time() {
  static std::mutex mutex;
  static double recorded = 0;
  const std::scoped_lock lock(mutex);
  const double used = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  series(Metric::process_cpu).add(used - std::exchange(recorded, used));
}

void record_memory_use() {
  double virtual_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages)) return;
  series(Metric::process_virtual_memory).set(virtual_pages * getpagesize());
  series(Metric::process_resident_memory).set(resident_pages * getpagesize());
}

void record_open_files() {
  std::error_code error;
  const std::filesystem::directory_iterator files("/proc/self/fd", error);
  // One of them is the folder that is being listed.
  if (!error)
    series(Metric::process_open_fds).set(static_cast<double>(std::ranges::distance(files) - 1));
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    series(Metric::process_max_fds).set(static_cast<double>(limit.rlim_cur));
  }
}

}  // namespace

void record_process_metrics() {
  series(Metric::process_start_time).set(load_time);
  record_cpu_time();
  record_memory_use();
  record_open_files();
}

}  // namespace weft::monitoring
