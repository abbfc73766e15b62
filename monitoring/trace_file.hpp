#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

namespace weft::monitoring {

/// A timeline by the driver's clock, in the JSON trace format of Chrome and Perfetto. Both viewers
/// can open it even if the process was killed. Not thread-safe.
class TraceFile {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// One row of the timeline, with the time that its spans are relative to.
  struct Track {
    std::size_t process = 1;
    std::size_t thread = 1;
    Time start;
  };

  /// Throws if the file cannot be created, or exists and is not a trace.
  explicit TraceFile(std::filesystem::path file);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  /// The driver has thread 1 for its rounds or steps, and thread 2 for the work between them.
  static Track own_track(std::size_t thread, Time start) { return {1, thread, start}; }
  Track track_of(const std::string& node, Time start);

  /// `begin` and `end` are in seconds. `arguments` are the members of a JSON object.
  void add(const Track& track, std::string_view name, double begin, double end,
           std::string_view arguments = "");
  /// Writes what was added. The first write that fails ends the trace, and returns a warning.
  std::string flush();

 private:
  std::filesystem::path file_;
  std::ofstream out_;
  std::string unwritten_;
  Time origin_ = std::chrono::steady_clock::now();
  std::map<std::string, std::size_t> processes_;
};

}  // namespace weft::monitoring
