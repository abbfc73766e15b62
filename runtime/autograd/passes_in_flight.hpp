#pragma once

// Orders the passes of backward_async with each other, and with whatever uses their parameters'
// gradients. Thread-safe.

#include <exception>
#include <memory>
#include <span>
#include <string_view>
#include <vector>
#include <weft/tensor.hpp>

#include "runtime/tensor/cell.hpp"

namespace weft::detail {

/// Marks a pass as in flight on its parameters, until this object is destroyed.
class PassInFlight {
 public:
  /// The pass adds to the gradients of `reached`, and reads the places and types of `reported`.
  PassInFlight(std::span<const std::shared_ptr<Cell>> reached,
               std::span<const std::shared_ptr<Cell>> reported);
  PassInFlight(const PassInFlight&) = delete;
  PassInFlight& operator=(const PassInFlight&) = delete;
  ~PassInFlight();

  /// Waits for the passes that began earlier and reach one of the same parameters.
  void await_earlier() const;

  /// Logs that the pass has failed, and returns the exception for its future. Until the program
  /// reads that exception's message, require_passes() throws it.
  std::exception_ptr fail(const BackwardError& error);

 private:
  std::shared_ptr<PassState> state_;
  std::vector<std::shared_ptr<PassState>> earlier_;
};

/// Whether a pass in flight will add to the parameter's gradient.
bool awaits_gradient(const Leaf& parameter);

/// Waits until no pass is in flight on the parameter. Call it before reading the gradient, and
/// before changing the parameter.
void await_passes(Leaf& parameter);

/// await_passes(), for a gradient that is about to be discarded, together with its failed passes.
void discard_passes(Leaf& parameter);

/// await_passes(), for gradients that are about to be applied. Throws a BackwardError, once, if
/// they lack a pass whose failure the program has not read. `caller` names the call in that error.
void require_passes(std::span<const Tensor> parameters, std::string_view caller, Caller at);

}  // namespace weft::detail
