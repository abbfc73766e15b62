#pragma once

#include <exception>
#include <weft/error.hpp>

#include "kernels/backend.hpp"

namespace weft::detail {

/// A GPU reports a fault at its next wait. If a round ends early, that must not be another's.
class FaultBarrier {
 public:
  explicit FaultBarrier(kernels::Backend& backend) : backend_(backend) {}
  FaultBarrier(const FaultBarrier&) = delete;
  FaultBarrier& operator=(const FaultBarrier&) = delete;

  ~FaultBarrier() {
    if (std::uncaught_exceptions() == 0) return;
    try {
      backend_.synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the round has failed already.
    }
  }

 private:
  kernels::Backend& backend_;
};

}  // namespace weft::detail
