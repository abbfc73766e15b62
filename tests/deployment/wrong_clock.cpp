// With LD_PRELOAD, adds WEFT_CLOCK_ERROR seconds to the time of day that a process sees.

#include "tests/deployment/wrong_clock.hpp"

#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <ctime>

namespace {
std::atomic<std::int64_t> own_error = 0;
}  // namespace

void weft_set_clock_error(std::int64_t seconds) noexcept {
  own_error = seconds;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

int clock_gettime(clockid_t clock, timespec* now) noexcept {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, now));
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) {
    const char* error = std::getenv("WEFT_CLOCK_ERROR");
    now->tv_sec += own_error + (error != nullptr ? std::strtol(error, nullptr, 10) : 0);
  }
  return result;
}

int gettimeofday(timeval* out, void* /*zone*/) noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  *out = {now.tv_sec, now.tv_nsec / 1000};
  return 0;
}

time_t time(time_t* out) noexcept {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  if (out != nullptr) *out = now.tv_sec;
  return now.tv_sec;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
