#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <weft/federation.hpp>

#include "actors/messages/training.hpp"

namespace weft::actors {

/// Checks that a federation's rounds belong to one run, also across resumes. It holds the settings
/// that may not change, the preparation, and a digest of each site's rows.
class RunIdentity {
 public:
  /// On a resume, throws unless the job is the checkpoint's, and gives `install` the checkpoint's
  /// preparation and its rule for the holdout.
  RunIdentity(Install& install, const FederationOptions& options, const std::string& strategy);

  const std::optional<Preparation>& preparation() const { return preparation_; }
  void record_in(Checkpoint& checkpoint) const;

  /// For a job with differential privacy: throws if the site reported a different number of rows
  /// earlier.
  void check_rows(const std::string& site, std::int64_t rows);
  /// Records the data digest from a site's update or evaluation. An empty digest is ignored. Throws
  /// if the rows have changed and are held out by position, since training rows would then be held
  /// out.
  void note_data(const std::string& site, const std::string& digest);
  /// Call it when a site's update has counted. Returns whether the site's rows have changed since
  /// its previous counted update, and logs a change.
  bool take_change(const std::string& site);

 private:
  using Texts = std::map<std::string, std::string>;

  void resume(const Checkpoint& checkpoint);

  Texts settings_;
  std::optional<Preparation> preparation_;
  Holdout holdout_;
  Texts counted_digests_;  ///< By site, the digest of its last update that counted.
  Texts latest_digests_;
};

}  // namespace weft::actors
