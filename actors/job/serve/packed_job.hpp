#pragma once

#include "actors/job/serve/request_codec.hpp"

namespace weft::job {

/// A submission as it is sent. A model becomes one whole plan, whether it is a run's folder, a plan
/// with a file of frozen weights, or ONNX with external data. So the coordinator gets no file that
/// names another.
class PackedJob {
 public:
  /// Throws, with the job file's name and line, if a file of the job cannot be read.
  explicit PackedJob(const Submission& submission);

  const Announcement& announcement() const { return announcement_; }
  /// Where the bytes of an announced file are on this machine.
  const std::filesystem::path& source(CarriedKind kind) const { return sources_.at(kind); }

 private:
  std::filesystem::path new_file(CarriedKind kind);
  void carry(CarriedKind kind, const std::filesystem::path& file);
  void carry_plan(CarriedKind kind, const Plan& plan);
  void carry_key(CarriedKind kind, const std::filesystem::path& path);

  Announcement announcement_;
  std::map<CarriedKind, std::filesystem::path> sources_;
  std::optional<TemporaryFolder> folder_;
};

}  // namespace weft::job
