#pragma once

#include <optional>
#include <span>
#include <vector>
#include <weft/autograd.hpp>

#include "runtime/autograd/gradients.hpp"
#include "runtime/autograd/walk.hpp"

namespace weft::detail {

/// What a pass will reach and what it will not.
struct Account {
  BackwardReport report;
  std::vector<std::shared_ptr<Cell>> missing;  ///< In the order of the report's list.
};

/// Builds the gradient report: compares the parameters that a walk reaches with those in the roots'
/// ancestry, and with those that were used since the last pass. Clears the usage log.
class Accountant {
 public:
  Accountant(const Walk& walk, std::span<const Tensor> roots, const BackwardOptions& options);
  Accountant(const Accountant&) = delete;
  Accountant& operator=(const Accountant&) = delete;
  ~Accountant();

  /// For check_values: notes the gradients that are all zero or not finite. Waits.
  void check_values(const ParameterGradients& gradients, Caller at);

  /// The functions and parameters that depend on `lost` nodes count as not reached.
  Account account(std::span<const std::string> lost = {}) const;

  /// The pass has added its gradients. Marks what it reached, and logs what is missing.
  void committed(const Account& account) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::detail
