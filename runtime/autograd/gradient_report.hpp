#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>
#include <weft/autograd.hpp>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/graph_walk.hpp"

namespace weft::detail {

/// Builds the report of a backward pass: the status of each parameter, and the ops that the pass
/// does and does not reach. The constructor clears the usage log.
class GradientReportBuilder {
 public:
  GradientReportBuilder(const Walk& walk, std::span<const Tensor> roots,
                        const BackwardOptions& options);
  GradientReportBuilder(const GradientReportBuilder&) = delete;
  GradientReportBuilder& operator=(const GradientReportBuilder&) = delete;
  ~GradientReportBuilder();

  /// For BackwardOptions::check_values: marks as missing the parameters whose gradients are all
  /// zero or not finite. Waits.
  void check_values(const ParameterGradients& gradients, Caller at);

  /// The functions and parameters that depend on `lost` nodes count as not reached.
  BackwardReport report(std::span<const std::string> lost = {}) const;

  /// The parameters that the report covers.
  std::vector<std::shared_ptr<Cell>> parameters() const;

  /// Marks the ops and parameters that the pass reaches, so that later reports leave them out.
  void mark_reached() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::detail
