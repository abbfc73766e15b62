#include "actors/job/launch/node_process.hpp"

#include <fmt/format.h>

#include <utility>

#include "actors/job/config/settings.hpp"
#include "runtime/base/text.hpp"

namespace weft::job {
namespace {

constexpr int most_failed_starts = 5;
constexpr std::chrono::milliseconds restart_pause{100};
/// When the driver ends, a node warns of its lost links before it is stopped. Holding each line for
/// this long leaves those warnings out.
constexpr std::chrono::seconds log_delay{2};

}  // namespace

DeviceList::Entry device_for(int local_rank, std::optional<Device::Kind> wanted,
                             const DeviceList& devices) {
  const std::size_t gpus = devices.found.size() - 1;
  if (gpus == 0 && wanted == Device::Kind::cuda)
    throw Error("--device cuda: " + devices.why_no_gpu);
  if (gpus == 0 || wanted == Device::Kind::cpu) return devices.found.front();
  return devices.found.at(1 + static_cast<std::size_t>(local_rank) % gpus);
}

// The quota protects a site from other people's drivers, and such a node has only its own.
std::uint64_t whole_memory(const DeviceList& devices, const DeviceList::Entry& chosen) {
  return devices.found.front().memory_bytes + (chosen.device == cpu() ? 0 : chosen.memory_bytes);
}

std::string resources_to_toml(const DeviceList& devices, const DeviceList::Entry& chosen,
                              int threads) {
  return fmt::format("device = {}\nthreads = {}\nlimits.driver_bytes = {}\nshares_files = true\n",
                     to_toml(to_string(chosen.device)), threads, whole_memory(devices, chosen));
}

NodeProcess::NodeProcess(std::string program, std::string name, std::string site_file)
    : program_(std::move(program)), name_(std::move(name)), site_file_(std::move(site_file)) {}

void NodeProcess::restart() {
  if (!child_ || !is_ready_) return;
  log_held(actors::never);
  child_.reset();
}

void NodeProcess::supervise() {
  const actors::Time now = std::chrono::steady_clock::now();
  if (!child_) {
    if (now < start_at_) return;
    child_.emplace(
        std::vector<std::string>{program_, "node", "--supervised", "--config", "/dev/stdin"},
        site_file_);
    is_ready_ = false;
    early_output_.clear();
  }
  const std::optional<std::string> ending = child_->ending();  // First, so that no line is missed.
  read_output(now);
  log_held(ending ? actors::never : now);
  if (!ending) return;

  failed_starts_ = is_ready_ ? 0 : failed_starts_ + 1;
  if (failed_starts_ == most_failed_starts) {
    throw Error(fmt::format("the node {} {} before it was ready{}", name_, *ending, early_output_));
  }
  if (is_ready_) {
    detail::log(LogLevel::warning,
                fmt::format("the node {} {}, and is started again", name_, *ending));
  }
  child_.reset();
  start_at_ = now + restart_pause;
}

void NodeProcess::read_output(actors::Time now) {
  for (std::string& line : child_->read_lines()) {
    if (line.starts_with("listening on ")) {
      is_ready_ = true;
    } else if (is_ready_ || line.starts_with("warning: ")) {
      held_.emplace_back(now + log_delay, std::move(line));
    } else {
      early_output_ += '\n' + line;
    }
  }
}

void NodeProcess::log_held(actors::Time until) {
  for (; !held_.empty() && held_.front().first <= until; held_.pop_front()) {
    std::string_view line = held_.front().second;
    const bool is_warning = line.starts_with("warning: ");
    if (is_warning || line.starts_with("error: ")) line.remove_prefix(line.find(' ') + 1);
    detail::log(is_warning ? LogLevel::warning : LogLevel::error,
                line.starts_with(name_) ? std::string(line) : fmt::format("{}: {}", name_, line));
  }
}

}  // namespace weft::job
