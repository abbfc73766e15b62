// Ops that change a tensor in place.

#include <fmt/core.h>

#include <weft/interceptor.hpp>
#include <weft/ops.hpp>

#include "runtime/tensor/access.hpp"
#include "runtime/tensor/atomic_update.hpp"
#include "runtime/tensor/recorder.hpp"
#include "runtime/tensor/source_frame.hpp"

namespace weft {

using namespace detail;

void AtomicUpdate::assign(const Tensor& target, const Operand& value) {
  const Frame frame(value.at);
  const Cell& cell = *target.cell();
  const Context& here = context();
  if (cell.is_trainable() && here.recording && !here.untracked) {
    fail(fmt::format("the parameter {} can be changed in place only under NoGrad", target.name()),
         value.at);
  }
  const auto* given = std::get_if<Tensor>(&value.value);
  Tensor source =
      given != nullptr ? *given : full(target.shape(), value, target.dtype(), target.place());
  if (here.recorder == nullptr && source.place() != target.place()) {
    fail(fmt::format("a tensor on {} cannot take a value that is on {}; move it with to()",
                     to_string(target.place()), to_string(source.place())),
         value.at);
  }
  if (is_floating(source.dtype()) && !is_floating(target.dtype()) && !is_half(target.dtype())) {
    fail(fmt::format("a tensor of {} cannot take a value of {} in place", to_string(target.dtype()),
                     to_string(source.dtype())),
         value.at);
  }
  source = source.to(target.dtype());
  if (source.shape() != target.shape()) source = broadcast_to(source, target.shape());
  // Backward and tracing only see ops, so the copy goes through an op that changes nothing.
  if (cell.leaf) {
    if (source.requires_grad() || here.recorder != nullptr) source = detach(source);
  } else if (source.cell()->leaf || (source.requires_grad() && !here.recording)) {
    source = dispatch({Op::reshape, {source}, {target.shape()}})[0];
  }
  if (here.recorder != nullptr && !here.recorder->owns(*cell.value)) {
    here.recorder->will_assign(target, value.at);
  }
  changes_.push_back({target, std::move(source), true});
}

Tensor& Tensor::assign(const Operand& value) & {
  AtomicUpdate update(value.at);
  update.assign(*this, value);
  update.commit();
  return *this;
}

Tensor& Tensor::operator+=(const Operand& value) & {
  return assign({Operand(*this, value.at) + value, value.at});
}

Tensor& Tensor::operator-=(const Operand& value) & {
  return assign({Operand(*this, value.at) - value, value.at});
}

Tensor& Tensor::operator*=(const Operand& value) & {
  return assign({Operand(*this, value.at) * value, value.at});
}

Tensor& Tensor::operator/=(const Operand& value) & {
  return assign({Operand(*this, value.at) / value, value.at});
}

}  // namespace weft
