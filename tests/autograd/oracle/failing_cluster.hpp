#pragma once

// The simulated nodes of one random program, their faults, and the checks that those call for.

#include <weft/error.hpp>

#include "tests/actors/simulator.hpp"
#include "tests/autograd/oracle/record.hpp"
#include "tests/autograd/oracle/trial.hpp"

namespace weft::test {

/// Throws a std::logic_error, which is never taken for one of Weft's errors.
void require(bool holds, std::string_view what, std::string_view detail = {});

inline bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

class FailingCluster {
 public:
  FailingCluster(std::uint64_t seed, Coverage& coverage) : coverage_(coverage), simulator_(seed) {}

  void add_nodes(Dice& dice);
  /// A node will die, or a link will break, within about that time.
  void plan_a_fault(Dice& dice, Simulator::Span within);
  void pass(Simulator::Span time) { simulator_.pass(time); }

  /// Home, and then the nodes.
  const std::vector<Place>& places() const { return places_; }
  /// The nodes that are dead, or cut off from the driver.
  const Names& lost() const { return lost_; }
  bool has_had_faults() const { return !broken_links_.empty() || !lost_.empty(); }

  /// Allows errors that name this op. With `must_surface`, one has to before the program ends.
  void expect_failure(const Step& op, bool must_surface);
  bool expects_failing_ops() const { return !failing_ops_.empty(); }
  /// Whether an error names something that really happened, other than the loss of one of `nodes`.
  bool is_founded(std::string_view error, const Names& nodes = {});

  /// Runs an action, and returns whether it went through. Its error must be founded.
  template <class Action>
  bool attempt(const Action& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      require(is_founded(error.what()), "an error has no cause", error.what());
      last_error_ = error.what();
      return false;
    }
  }

  /// Waits for each node until it has no error left or is lost. Returns the errors.
  std::string sync_all();
  /// A tensor that leaves about `room` bytes of the driver's quota on a node. Errors about the
  /// quota are founded until release().
  Tensor fill_quota(const Place& node, std::size_t room);
  void release(Tensor filler);

  /// Checks for leaks and lost errors, once the program has dropped its tensors.
  void check_the_end();

 private:
  Coverage& coverage_;
  Simulator simulator_;
  actors::Driver& driver_ = simulator_.add_driver("home");
  std::vector<Place> places_{Place()};
  std::map<std::string, Tensor> bystanders_;  ///< Another driver's tensor on each node.

  Names dead_;
  Names lost_;
  Names broken_links_;  ///< As errors name them.
  Names failing_ops_;   ///< Likewise.
  bool is_quota_full_ = false;
  bool must_fail_ = false;
  bool has_failed_ = false;
  std::string last_error_;
};

}  // namespace weft::test
