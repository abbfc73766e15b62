#pragma once

#include <memory>
#include <span>
#include <string>
#include <weft/autograd.hpp>

#include "runtime/autograd/gradient_state.hpp"
#include "runtime/autograd/graph_walk.hpp"

namespace weft::detail {

/// Builds the gradient report of a pass, from its verdicts on parameters and from the functions
/// that it reaches or misses. Clears the usage log.
class GradientReportBuilder {
 public:
  GradientReportBuilder(const Walk& walk, std::span<const Tensor> roots,
                        const BackwardOptions& options);
  GradientReportBuilder(const GradientReportBuilder&) = delete;
  GradientReportBuilder& operator=(const GradientReportBuilder&) = delete;
  ~GradientReportBuilder();

  /// For check_values: notes the gradients that are all zero or not finite. Waits.
  void check_values(const ParameterGradients& gradients, Caller at);

  /// The functions and parameters that depend on `lost` nodes count as not reached.
  BackwardReport report(std::span<const std::string> lost = {}) const;

  /// The pass has added its gradients. Marks what it reached, and logs what is missing.
  void committed(const BackwardReport& report) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::detail
