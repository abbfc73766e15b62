#include "runtime/base/interrupt.hpp"

#include <utility>
#include <weft/bindings.hpp>

namespace weft {
namespace {

thread_local InterruptScope* innermost_interrupt_scope = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost_interrupt_scope, this)) {}

InterruptScope::~InterruptScope() {
  innermost_interrupt_scope = outer_;
}

bool InterruptScope::poll() {
  if (!is_interrupted_) is_interrupted_ = check_();
  return is_interrupted_;
}

bool detail::is_interruptible() {
  return innermost_interrupt_scope != nullptr;
}

bool detail::poll_interrupt() {
  return is_interruptible() && innermost_interrupt_scope->poll();
}

bool detail::was_interrupted() {
  return is_interruptible() && innermost_interrupt_scope->is_interrupted();
}

}  // namespace weft
