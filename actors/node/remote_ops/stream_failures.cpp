#include "actors/node/remote_ops/stream_failures.hpp"

#include <fmt/core.h>

#include <string>
#include <utility>

namespace weft::actors {
namespace {

using detail::Fault;

bool same(const Fault& a, const Fault& b) {
  return a && b && *a == *b;
}

}  // namespace

void StreamFailures::note(const Fault& fault) {
  if (!first_) first_ = fault;
}

void StreamFailures::note_update(const Fault& cause, Id step) {
  if (!update_) update_ = cause;
  if (first_skipped_ == 0) first_skipped_ = step;
}

Fault StreamFailures::report() {
  Fault fault = std::exchange(first_, {});
  if (!fault) {
    fault = update_;
  } else if (update_ && !same(fault, update_)) {
    fault = detail::make_fault(fmt::format("{}; an update failed too: {}", *fault, *update_));
  }
  if (first_skipped_ == 0) update_.reset();
  return fault;
}

void StreamFailures::sent(const Fault& fault, bool reports) {
  if (same(fault, first_)) first_.reset();
  if (reports && first_skipped_ == 0 && same(fault, update_)) update_.reset();
}

Acknowledged StreamFailures::acknowledge(const Acknowledge& step) {
  const auto is_thrown = [&](const Fault& fault) {
    return fault && step.error.find(*fault) != std::string::npos;
  };
  Acknowledged answer{step.request};
  if (step.request != 0 && first_skipped_ != 0) {
    answer.first_skipped = std::exchange(first_skipped_, 0);
    answer.cause = std::exchange(update_, {});
  }
  if (is_thrown(first_) || same(first_, answer.cause)) first_.reset();
  if (first_skipped_ == 0 && is_thrown(update_)) update_.reset();
  return answer;
}

}  // namespace weft::actors
