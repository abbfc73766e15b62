#pragma once

#include <exception>
#include <weft/error.hpp>

#include "kernels/backend.hpp"

namespace weft::detail {

/// Synchronises the back end if an exception leaves the scope. A GPU reports a fault only at the
/// next synchronisation, so a fault from a failed round would otherwise be blamed on later work.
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
