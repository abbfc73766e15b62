#pragma once

#include <string>
#include <vector>
#include <weft/federation.hpp>

namespace weft::job {

/// The sites that a lasting coordinator has given to one run. They belong to a cluster that
/// outlives the run, and other runs take turns with them. Call it on the run's thread.
class SharedSites {
 public:
  SharedSites() = default;
  SharedSites(const SharedSites&) = delete;
  SharedSites& operator=(const SharedSites&) = delete;
  virtual ~SharedSites() = default;

  /// The run's sites that are connected, in the order of their names.
  virtual std::vector<Node> nodes() const = 0;
  /// How many sites the run has, connected or not.
  virtual std::int64_t count() const = 0;
  /// Confines a survey or a federation to the run's sites, and has it report when it waits for an
  /// owner's approval. The run loses its turn during that wait.
  virtual void configure(FederationOptions& options) = 0;
  /// Waits until the sites are connected, and no other run uses them. Returns at once if the run
  /// still has its turn. Throws Stopped if the run is stopped.
  virtual void take_turn() = 0;
  /// Stops a run that lacks sites, by throwing Stopped. The coordinator resumes it once they are
  /// back.
  [[noreturn]] virtual void suspend(const std::string& reason) = 0;
  /// Tells of an error that ends one of the job's runs. Stops the whole job, by its stop token, if
  /// a lost site may be the cause, or if an owner has rejected a run that `ends_if_rejected`.
  virtual void note_failure(const std::string& reason, bool ends_if_rejected) = 0;
};

}  // namespace weft::job
